// New guest processes.
#pragma once

#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

struct ProgramIdentity;

enum class ChildMemory { kCopy, kNone };

// Returns the child's id, and 0 in the child. With kNone the child has no guest memory and no vCPU of its own
// yet, and must load a program or exit. A pending child becomes this process; its parent then goes on after
// the vfork, with the registers set for that. Of the caller's own host descriptors, only `kept` stay open in
// the child.
Outcome fork_process(Thread& thread, ChildMemory memory, std::vector<int> kept = {},
                     const ProgramIdentity* next_program = nullptr);

// Turns the thread into the pending child of a vfork, on `stack` unless that is 0.
Outcome begin_vfork(Thread& thread, GuestAddress stack);

}  // namespace cordon::vmm
