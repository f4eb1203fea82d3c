#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "vmm/cell/descriptor_memory.hpp"
#include "vmm/linux/processes/throttle.hpp"

namespace cordon::vmm {

// Measures a cell's memory from /proc, where there is no cgroup to count it: anonymous, shared and swapped
// pages, page tables, threads, and what lies behind descriptors. Throws Error if /proc cannot show them.
class MemoryMeter {
 public:
  explicit MemoryMeter(pid_t init) : init_(init) {}

  // If none of its processes has run since the last measurement, the cell has neither grown nor forked.
  bool has_run() const;
  // Whether any process is left besides process 1.
  bool has_guests() const;
  // Exact if it is over `limit`, and otherwise perhaps too high. Exactness is slow, so it pauses the cell,
  // and leaves resuming to the caller.
  std::uint64_t measure(std::uint64_t limit, Throttle& throttle);
  // Pauses the cell now, rather than at each thread's next tick.
  void pause(Throttle& throttle) const;

 private:
  struct Usage {
    std::chrono::nanoseconds processor_time{};
    std::string folder;  // in /proc, of a thread that is alive
    std::vector<pid_t> threads;
    std::uint64_t resident = 0;  // pages that forks share count in each
    std::uint64_t faults = 0;
    std::uint64_t kernel = 0;
    std::vector<DescriptorMemory> descriptors;
  };
  using Processes = std::map<pid_t, Usage>;

  static Usage examine(pid_t pid);
  // Brings processes_ up to date, and returns the most by which their pages can have grown.
  std::uint64_t survey();
  std::uint64_t kernel_memory() const;

  pid_t init_;
  Processes processes_;
  std::uint64_t pages_ = 0;  // in bytes, and never too low
};

}  // namespace cordon::vmm
