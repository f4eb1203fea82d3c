// The folders in /proc of the action's own processes and threads.
#pragma once

#include <optional>
#include <string>

#include "vmm/view/file_view.hpp"

namespace cordon::vmm {

class Thread;

// For the guest paths in /proc that mean something else to each process.
std::optional<Place> place_in_proc(const std::string& guest);

// Brings a private path up to date, if it is /proc or belongs to one of these folders.
void synthesise_processes(Thread& thread, const std::string& path);

}  // namespace cordon::vmm
