#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// What the whole action has used, in memory that its processes share and its guests cannot see. Any of those
// processes may be killed at any moment, so there is no lock.
class Ledger {
 public:
  // What a name costs, so that empty files count against the disk limit too.
  static constexpr std::uint64_t kNameCost = 4096;

  static Ledger* create();

  // A place for one more thread or process, in which to store its id. EAGAIN at the limit.
  Result<std::atomic<pid_t>*> admit_task();

  // Sets aside as much of `wanted` as the disk limit leaves, and says how much that is.
  std::uint64_t reserve_disk(std::uint64_t wanted);
  void release_disk(std::uint64_t bytes);

  std::atomic<bool> has_forked;
  std::atomic<bool> exit_reported;

 private:
  std::atomic<std::uint64_t> disk_used_;  // on the host; the private file system counts for itself
  std::atomic<std::uint32_t> next_place_;
  std::array<std::atomic<pid_t>, 32768> tasks_;
};

}  // namespace cordon::vmm
