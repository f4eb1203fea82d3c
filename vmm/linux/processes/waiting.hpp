#pragma once

#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

inline Result<SignalSet> read_signal_set(GuestPtr<SignalSet> set, std::size_t size) {
  if (size != sizeof(SignalSet)) return Errno{EINVAL};
  return TRY(set.read()) & ~(signal_bit(SIGKILL) | signal_bit(SIGSTOP));
}

// For a call that waits under a signal mask of its own, if `mask` is not null. `wait` gets the mask for the
// host.
template <typename Wait>
Outcome wait_under_mask(Thread& thread, GuestPtr<SignalSet> mask, std::size_t size, const Wait& wait) {
  if (!mask) return wait(nullptr);
  const SignalSet temporary = TRY(read_signal_set(mask, size)), for_host = host_mask(temporary);
  const Outcome outcome = wait(&for_host);
  if (outcome.error() == EINTR)
    thread.signals().mask_to_restore = std::exchange(thread.signals().mask, temporary);
  needs_attention = true;
  return outcome;
}

}  // namespace cordon::vmm
