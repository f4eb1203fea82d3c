// Futexes, poll, select and epoll.
#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>

#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/processes/waiting.hpp"
#include "vmm/linux/sockets/socket_state.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

Outcome sys_futex(Thread&, GuestPtr<int> word, int operation, unsigned value, unsigned long timeout_or_count,
                  GuestPtr<int> other, unsigned other_value) {
  switch (operation & FUTEX_CMD_MASK) {
    case FUTEX_WAIT:
    case FUTEX_WAIT_BITSET:
      return blocking_host_call(SYS_futex, word.for_kernel(), operation, value,
                                GuestPtr<timespec>{timeout_or_count}.for_kernel(), nullptr, other_value);
    case FUTEX_WAKE:
    case FUTEX_WAKE_BITSET:
    case FUTEX_WAKE_OP:
    case FUTEX_REQUEUE:
    case FUTEX_CMP_REQUEUE:
      return host_call(SYS_futex, word.for_kernel(), operation, value, timeout_or_count, other.for_kernel(),
                       other_value);
    default:
      return unsupported(ENOSYS, "futex", operation & FUTEX_CMD_MASK);
  }
}

// `timeout` is a pointer for the kernel.
Outcome poll_list(Thread& thread, GuestPtr<pollfd> list, unsigned count, void* timeout,
                  GuestPtr<SignalSet> mask, std::size_t mask_size) {
  constexpr int kNeverOpen = INT_MAX;
  if (count > thread.process().limit(RLIMIT_NOFILE)) return Errno{EINVAL};
  std::vector<pollfd> requests = TRY(list.read(count)), translated = requests;
  std::vector<FileRef> held;
  for (pollfd& request : translated) {
    if (request.fd < 0) continue;
    const Result<FileRef> file = thread.file(GuestFd{request.fd});
    request.fd = file ? held.emplace_back(*file)->fd() : kNeverOpen;
  }
  const long ready = TRY(wait_under_mask(thread, mask, mask_size, [&](const SignalSet* for_host) {
    return blocking_host_call(SYS_ppoll, translated.data(), count, timeout, for_host, sizeof(SignalSet));
  }));
  for (unsigned i = 0; i < count; ++i) requests[i].revents = translated[i].revents;
  TRY(list.write(requests.data(), count));
  return ready;
}

Outcome sys_ppoll(Thread& thread, GuestPtr<pollfd> list, unsigned count, GuestPtr<timespec> timeout,
                  GuestPtr<SignalSet> mask, std::size_t mask_size) {
  return poll_list(thread, list, count, timeout.for_kernel(), mask, mask_size);
}

Outcome sys_poll(Thread& thread, GuestPtr<pollfd> list, unsigned count, int milliseconds) {
  timespec timeout{milliseconds / 1000, milliseconds % 1000 * 1'000'000L};
  return poll_list(thread, list, count, milliseconds < 0 ? nullptr : &timeout, {}, 0);
}

struct MaskArgument {
  GuestPtr<SignalSet> mask;
  std::size_t size = 0;
};

using DescriptorSet = GuestPtr<std::uint64_t>;
using Bits = std::vector<std::uint64_t>;

bool has_bit(const Bits& bits, std::size_t index) {
  return index / 64 < bits.size() && (bits[index / 64] >> index % 64 & 1);
}
void set_bit(Bits& bits, std::size_t index) { bits[index / 64] |= 1ULL << index % 64; }

Outcome select_files(Thread& thread, int count, const std::array<DescriptorSet, 3>& sets, void* timeout,
                     MaskArgument mask) {
  if (count < 0) return Errno{EINVAL};
  const std::vector<GuestFd> open = thread.state().descriptors.numbers();
  count = std::min<int>(count, round_up(open.empty() ? 1 : static_cast<int>(open.back()) + 1, 64));
  const std::size_t words = round_up(count, 64) / 64;

  struct Wish {
    std::size_t set;
    int number;
    FileRef file;
  };
  std::vector<Wish> wishes;
  int host_count = 0;
  for (std::size_t set = 0; set < sets.size(); ++set) {
    const Bits bits = sets[set] ? TRY(sets[set].read(words)) : Bits();
    for (int number = 0; number < count; ++number) {
      if (!has_bit(bits, number)) continue;
      wishes.push_back({set, number, TRY(thread.file(GuestFd{number}))});
      host_count = std::max(host_count, wishes.back().file->fd() + 1);
    }
  }

  std::array<Bits, 3> host, ready;
  host.fill(Bits(host_count / 64 + 1));
  ready.fill(Bits(words));
  for (const Wish& wish : wishes) set_bit(host[wish.set], wish.file->fd());
  const long total = TRY(wait_under_mask(thread, mask.mask, mask.size, [&](const SignalSet* for_host) {
    const std::uintptr_t host_mask[] = {reinterpret_cast<std::uintptr_t>(for_host), sizeof(SignalSet)};
    return blocking_host_call(SYS_pselect6, host_count, host[0].data(), host[1].data(), host[2].data(),
                              timeout, host_mask);
  }));
  for (const Wish& wish : wishes) {
    if (has_bit(host[wish.set], wish.file->fd())) set_bit(ready[wish.set], wish.number);
  }
  for (std::size_t set = 0; set < sets.size(); ++set) {
    if (sets[set]) TRY(sets[set].write(ready[set].data(), words));
  }
  return total;
}

Outcome sys_pselect6(Thread& thread, int count, DescriptorSet readers, DescriptorSet writers,
                     DescriptorSet urgent, GuestPtr<timespec> timeout, GuestPtr<MaskArgument> mask) {
  return select_files(thread, count, {readers, writers, urgent}, timeout.for_kernel(),
                      mask ? TRY(mask.read()) : MaskArgument());
}

Outcome sys_select(Thread& thread, int count, DescriptorSet readers, DescriptorSet writers,
                   DescriptorSet urgent, GuestPtr<timeval> timeout) {
  const timeval given = timeout ? TRY(timeout.read()) : timeval();
  if (given.tv_sec < 0 || given.tv_usec < 0) return Errno{EINVAL};
  timespec left{std::min(given.tv_sec, LONG_MAX / 2) + given.tv_usec / 1'000'000,
                given.tv_usec % 1'000'000 * 1000};
  const Outcome outcome =
      select_files(thread, count, {readers, writers, urgent}, timeout ? &left : nullptr, {});
  timeout.write_unless_null({left.tv_sec, left.tv_nsec / 1000}).ignore_error();  // as Linux does
  return outcome;
}

Outcome sys_epoll_create1(Thread& thread, int flags) {
  return thread.adopt(host_call(SYS_epoll_create1, flags), flags & EPOLL_CLOEXEC);
}

Outcome sys_epoll_create(Thread& thread, int size) {
  return size > 0 ? sys_epoll_create1(thread, 0) : Errno{EINVAL};
}

Outcome sys_epoll_pwait(Thread& thread, GuestFd fd, GuestPtr<epoll_event> events, int count, int milliseconds,
                        GuestPtr<SignalSet> mask, std::size_t mask_size) {
  const FileRef file = TRY(thread.file(fd));
  return wait_under_mask(thread, mask, mask_size, [&](const SignalSet* for_host) {
    return blocking_host_call(SYS_epoll_pwait, file->fd(), events.for_kernel(count), count, milliseconds,
                              for_host, sizeof(SignalSet));
  });
}

Outcome sys_epoll_wait(Thread& thread, GuestFd fd, GuestPtr<epoll_event> events, int count,
                       int milliseconds) {
  return sys_epoll_pwait(thread, fd, events, count, milliseconds, {}, 0);
}

constexpr Syscall kWaitCalls[] = {
    CHECKED(futex, "No priority inheritance"),
    CHECKED(ppoll),
    EMULATED(poll),
    CHECKED(pselect6),
    EMULATED(select),
    CHECKED(epoll_create1),
    EMULATED(epoll_create),
    CHECKED(epoll_ctl),
    CHECKED(epoll_pwait),
    EMULATED(epoll_wait),
    DECLINED(epoll_pwait2, ENOSYS),
};

}  // namespace

std::span<const Syscall> wait_calls() { return kWaitCalls; }

}  // namespace cordon::vmm
