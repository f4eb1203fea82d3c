// The memory limit, for hosts where Cordon has no cgroup: it is measured from /proc, more often near the limit.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "userspace/controller/loop.hpp"

namespace cordon::controller {

struct MemoryCheck {
  bool exceeded = false;
  Clock::duration next{};  // how soon the limit could be reached
};

// Counts the anonymous, shared and swapped memory of `root` and its descendants. Throws Error if /proc cannot
// show them.
MemoryCheck check_memory(pid_t root, std::uint64_t limit);

}  // namespace cordon::controller
