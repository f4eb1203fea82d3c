#include "vmm/linux/output_ring.hpp"

#include <poll.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {

void OutputRing::set_enabled(bool enabled) {
  if (attached()) field(offsetof(cordon_output_state, enabled)).write(enabled);
}

void OutputRing::drain() {
  if (!attached()) return;
  const std::lock_guard lock(draining_);
  Result<cordon_output_state> state = ring_.read();
  if (!state || state->written == state->printed) return;

  const GuestBytes bytes{ring_.address + offsetof(cordon_output, ring)};
  std::uint32_t left = std::min<std::uint32_t>(state->printed - state->written, CORDON_OUTPUT_CAPACITY);
  while (left > 0) {
    const std::uint32_t start = (state->printed - left) % CORDON_OUTPUT_CAPACITY;
    const std::uint32_t size = std::min(left, CORDON_OUTPUT_CAPACITY - start);
    const Outcome count =
        host_call(SYS_write, cell.standard_output.get(), (bytes + start).for_kernel(size), size);
    if (count) {
      left -= *count;
    } else if (count.error() == EAGAIN) {
      pollfd writable{cell.standard_output.get(), POLLOUT, 0};
      host_call(SYS_ppoll, &writable, 1, nullptr, nullptr);
    } else if (count.error() != EINTR) {
      break;
    }
  }
  field(offsetof(cordon_output_state, written)).write(state->printed);
}

void OutputRing::after_fork() {
  new (&draining_) std::mutex;
  if (Result<cordon_output_state> state = ring_.read()) {
    field(offsetof(cordon_output_state, written)).write(state->printed);
  }
}

}  // namespace cordon::vmm
