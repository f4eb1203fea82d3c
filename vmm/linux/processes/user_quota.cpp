#include "vmm/linux/processes/user_quota.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/process_lock.hpp"

namespace cordon::vmm {
namespace {

constexpr std::uint64_t kFreeUses = 64;
// Above any descriptor's number in a cell, since the same limit bounds those.
constexpr rlim_t kMostInFlight = 6144;

// The kernel does not tell a user's count, but compares it with the limit of whichever process adds to it.
Outcome probe_under_half(int resource, rlim_t most, Outcome (*probe)()) {
  const ProcessLock lock;
  rlimit whole{};
  TRY(host_call(SYS_prlimit64, 0, resource, nullptr, &whole));
  const rlimit half{std::min(whole.rlim_cur / 2, most), whole.rlim_max};
  TRY(host_call(SYS_prlimit64, 0, resource, &half, nullptr));
  const Outcome outcome = probe();
  TRY(host_call(SYS_prlimit64, 0, resource, &whole, nullptr));
  return outcome;
}

Outcome try_timer() {
  const sigevent silent{.sigev_notify = SIGEV_NONE};
  int timer = 0;
  TRY(host_call(SYS_timer_create, CLOCK_MONOTONIC, &silent, &timer));
  return host_call(SYS_timer_delete, timer);
}

Outcome try_sending_descriptor() {
  int ends[2];
  TRY(host_call(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET, 0, ends));
  const Fd sender(ends[0]), receiver(ends[1]);
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  const msghdr message{.msg_control = control, .msg_controllen = sizeof control};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  *reinterpret_cast<int*>(CMSG_DATA(header)) = cell.private_root.get();
  return host_call(SYS_sendmsg, sender.get(), &message, 0);
}

}  // namespace

Outcome UserQuota::admit_queued_signal() {
  if (++signals_queued_ <= kFreeUses) return 0;
  return probe_under_half(RLIMIT_SIGPENDING, RLIM_INFINITY, try_timer);
}

Outcome UserQuota::admit_descriptors(std::size_t count) {
  if (count == 0 || (descriptors_sent_ += count) <= kFreeUses) return 0;
  return probe_under_half(RLIMIT_NOFILE, kMostInFlight, try_sending_descriptor);
}

}  // namespace cordon::vmm
