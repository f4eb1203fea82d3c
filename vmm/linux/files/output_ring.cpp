#include "vmm/linux/files/output_ring.hpp"

#include <poll.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {

void OutputRing::before_replacing(GuestFd fd) {
  if (attached() && (fd == GuestFd{STDOUT_FILENO} || fd == GuestFd{STDERR_FILENO}))
    (field(offsetof(cordon_output_state, replaced)) + static_cast<int>(fd)).write(true);
}

void OutputRing::drain() {
  if (!attached()) return;
  const std::lock_guard lock(draining_);
  Result<cordon_output_state> state = ring_.read();
  if (!state || state->written == state->printed) return;

  // Read again, since it is settled only once something has been printed.
  const Result<std::uint32_t> fd = field(offsetof(cordon_output_state, fd)).read();
  const Fd& stream = fd && *fd == STDERR_FILENO ? cell.standard_error : cell.standard_output;
  const GuestBytes bytes{ring_.address + offsetof(cordon_output, ring)};
  std::uint32_t left = std::min<std::uint32_t>(state->printed - state->written, CORDON_OUTPUT_CAPACITY);
  while (left > 0) {
    const std::uint32_t start = (state->printed - left) % CORDON_OUTPUT_CAPACITY;
    const std::uint32_t size = std::min(left, CORDON_OUTPUT_CAPACITY - start);
    const Outcome count = host_call(SYS_write, stream.get(), (bytes + start).for_kernel(size), size);
    if (count) {
      left -= *count;
    } else if (count.error() == EAGAIN) {
      pollfd writable{stream.get(), POLLOUT, 0};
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
