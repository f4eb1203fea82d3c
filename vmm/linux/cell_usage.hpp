#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "vmm/linux/files/disk_account.hpp"
#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// What the whole action has used, in memory that its processes share and its guests cannot see. Any of those
// processes may be killed at any moment, so none waits for another without a limit.
class CellUsage {
 public:
  static CellUsage* create();

  // A place for one more thread or process, in which to store its id. EAGAIN at the limit.
  Result<std::atomic<pid_t>*> admit_task();

  DiskAccount disk;
  std::atomic<bool> has_forked;
  std::atomic<bool> exit_reported;

 private:
  std::atomic<std::uint32_t> next_place_;
  std::array<std::atomic<pid_t>, 32768> tasks_;
};

}  // namespace cordon::vmm
