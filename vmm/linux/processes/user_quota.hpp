#pragma once

#include <atomic>
#include <cstdint>

#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// Rations what the kernel counts for a whole user, so that one action cannot use up its neighbours' share. An
// action's first few uses may draw on all of such a quota. Later ones are refused once half of it is in use,
// which keeps the other half for modest actions and for what the cells themselves need.
class UserQuota {
 public:
  // Before creating a POSIX timer or queueing a signal. EAGAIN if refused.
  Outcome admit_queued_signal();
  // Before sending descriptors over a socket. ETOOMANYREFS if refused.
  Outcome admit_descriptors(std::size_t count);

 private:
  std::atomic<std::uint64_t> signals_queued_;
  std::atomic<std::uint64_t> descriptors_sent_;
};

}  // namespace cordon::vmm
