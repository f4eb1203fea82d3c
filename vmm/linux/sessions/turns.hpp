// How the interpreter of a session takes one action after another, on its main thread.
#pragma once

#include "vmm/channel/messages.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

// Once the cell has started with Turns as its task.
void open_session(Thread& thread);

// Waits until an action is released, and makes the thread act for it. A wait that ends in kRestart goes on
// where it was.
Result<Start> await_turn(Thread& thread);

// Reports the exit code, or the negative of a signal. Returns whether the turn used its standard input.
Outcome end_turn(Thread& thread, int code);

}  // namespace cordon::vmm
