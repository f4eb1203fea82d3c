// Process 1, while the guest's first process runs: it reaps orphans, and in a session it starts commands and
// interrupts actions. No guest can signal it, so it does that whatever the interpreter is doing.
#pragma once

#include <sys/types.h>

#include <csignal>

#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

// Set once every process is being killed. How a command then ends says nothing about it.
inline volatile std::sig_atomic_t cell_is_stopping = false;

// Returns how `first` ended. `messages` is the cell's end of Jailed::launcher.
Exited launch_until_end_of(pid_t first, Fd messages);

}  // namespace cordon::vmm
