#include "vmm/linux/files/output_ring.hpp"

#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <climits>

#include "base/error.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/memory/address_space.hpp"

namespace cordon::vmm {
namespace {

constexpr std::size_t kRingSize = sizeof(cordon_output);
constexpr int kRingAccess = PROT_READ | PROT_WRITE;

}  // namespace

void OutputRing::create() {
  void* zeroes = ::mmap(nullptr, kRingSize, kRingAccess, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (zeroes == MAP_FAILED) throw_errno("allocate an action's output ring");
  ring_ = static_cast<cordon_output*>(zeroes);
}

Outcome OutputRing::attach(AddressSpace& memory) {
  if (!ring_ || guest_view_ || cell.started) return Errno{EBUSY};
  const GuestAddress view = TRY(memory.mmap(0, kRingSize, kRingAccess, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  // An old size of 0 makes a second view of a shared mapping.
  TRY(host_call(SYS_mremap, const_cast<cordon_output*>(ring_), 0, kRingSize, MREMAP_MAYMOVE | MREMAP_FIXED,
                GuestMemory::for_kernel(view, kRingSize)));
  ring_->state.usable[STDOUT_FILENO] = true;
  ring_->state.usable[STDERR_FILENO] = true;
  guest_view_ = view;
  return view;
}

void OutputRing::detach() {
  ring_ = nullptr;
  guest_view_ = 0;
}

void OutputRing::before_replacing(GuestFd fd) {
  if (ring_ && (fd == GuestFd{STDOUT_FILENO} || fd == GuestFd{STDERR_FILENO}))
    ring_->state.usable[static_cast<int>(fd)] = false;
}

// A kill takes effect as a call returns, too late to record that it was made. So each piece is recorded
// first, and is small enough, for a pipe that has room, to be written whole and at once.
void OutputRing::drain() {
  if (!ring_) return;
  volatile cordon_output_state& state = ring_->state;
  const std::lock_guard lock(draining_);
  const std::uint32_t printed = state.printed;
  std::uint32_t left = std::min<std::uint32_t>(printed - state.sending, CORDON_OUTPUT_CAPACITY);
  if (left == 0) return;
  const int stream = (state.fd == STDERR_FILENO ? cell.standard_error : cell.standard_output).get();
  while (left > 0) {
    pollfd writable{stream, POLLOUT, 0};
    if (host_call(SYS_ppoll, &writable, 1, nullptr, nullptr).error() == EINTR) continue;
    const std::uint32_t start = (printed - left) % CORDON_OUTPUT_CAPACITY;
    const std::uint32_t size = std::min<std::uint32_t>({left, CORDON_OUTPUT_CAPACITY - start, PIPE_BUF});
    state.sending = printed - left + size;
    const Outcome count = host_call(SYS_write, stream, const_cast<char*>(ring_->ring) + start, size);
    if (count) {
      left -= *count;
    } else if (count.error() != EAGAIN && count.error() != EINTR) {
      left = 0;
    }
    state.sending = printed - left;
  }
  state.written = printed;
}

// Zeroes tell the child's guest that the ring is not usable.
void OutputRing::after_fork() {
  new (&draining_) std::mutex;
  if (guest_view_ && !host_call(SYS_mmap, GuestMemory::for_kernel(guest_view_, kRingSize), kRingSize,
                                kRingAccess, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    throw Error("cannot give a new process its own output");
  }
  detach();
}

}  // namespace cordon::vmm
