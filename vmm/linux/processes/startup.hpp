// How the first process of an action comes to run its guest. Set-up failures throw Error.
#pragma once

#include "vmm/linux/processes/template.hpp"

namespace cordon::vmm {

// Waits for Start, and runs the program that it names. `action` is for a command of a session.
[[noreturn]] void run_program(std::uint32_t action = 0);

// Runs a clone of the template, which asks for its action when it is ready.
[[noreturn]] void run_clone(const TemplateImage& image, Fd template_file, bool rehearse);

// Tells the controller that the cell is ready, waits for Start, confines every thread, and waits for Release.
void begin_action(Thread& thread);

}  // namespace cordon::vmm
