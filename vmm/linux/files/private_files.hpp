// The files that the cell makes for the guest in the private file system: /proc, /sys, /dev, /run/cordon and
// a few in /etc. They are ordinary files, written when the guest looks for them, so every file call works on
// them unchanged.
#pragma once

#include <string>

#include "base/fd.hpp"
#include "vmm/linux/result.hpp"

namespace cordon::vmm {

class Thread;

// Where an action's code can be read if the guest cannot reach the file that it came from.
inline constexpr const char* kActionScript = "/run/cordon/action.py";

// The folders that every action has. Throws Error.
void place_private_folders();
// What Start asks for. Throws Error.
void place_start_files();

// A nameless file for shared memory. Its pages can outlive any mapping of them, where the memory limit would
// not see them, so it is kept where the disk limit does.
Result<Fd> create_memory_file();

// Brings `path` up to date, if it is one of the cell's.
void synthesise(Thread& thread, const std::string& path);

}  // namespace cordon::vmm
