// The files that the cell makes for the guest in the private file system: /proc, /sys, /dev and /run/cordon.
// They are ordinary files, written when the guest looks for them, so every file call works on them unchanged.
#pragma once

#include <string>

namespace cordon::vmm {

class Thread;

// Where an action's code can be read if the guest cannot reach the file that it came from.
inline constexpr const char* kActionScript = "/run/cordon/action.py";

// The folders that every action has. Throws Error.
void place_private_folders();
// What Start asks for. Throws Error.
void place_start_files();

// Brings `path` up to date, if it is one of the cell's.
void synthesise(Thread& thread, const std::string& path);

}  // namespace cordon::vmm
