// The memory limit needs no cgroup: it is measured from /proc, more often near the limit.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "userspace/common/loop.hpp"

namespace cordon::controller {

struct MemoryCheck {
  bool exceeded = false;
  Clock::duration next{};  // how soon the limit could be reached
};

// Counts the anonymous, shared and swapped memory of a process and its descendants.
class MemoryMeter {
 public:
  // Throws Error if /proc cannot show them.
  MemoryCheck check(pid_t root, std::uint64_t limit);

 private:
  bool any_has_run() const;

  std::vector<std::pair<pid_t, std::chrono::nanoseconds>> processor_times_;  // at the last measurement
  MemoryCheck last_;
};

}  // namespace cordon::controller
