#pragma once

#include <atomic>

#include "vmm/guest/abi.h"
#include "vmm/kvm/unsafe_memory.hpp"

namespace cordon::vmm {

// Keeps the reading that the vDSO extends. The guest's clock never runs ahead of the host's, never goes back
// unless the host's does, and lags by about 10 microseconds at most.
class GuestClock {
 public:
  // Before each entry to the guest. With a `counter_khz` of 0 the vDSO always asks the host.
  void refresh(GuestAddress system_area, std::uint32_t counter_khz);
  void after_fork() { busy_.clear(); }

 private:
  std::atomic_flag busy_;
  cordon_clock reading_{};
};

}  // namespace cordon::vmm
