#include "vmm/linux/processes/user_quota.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <fstream>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/process_lock.hpp"

namespace cordon::vmm {
namespace {

constexpr std::uint64_t kFreeUses = 64;
// Above any descriptor's number in a cell, since the same limit bounds those.
constexpr rlim_t kMostInFlight = 6144;

std::int64_t most_watches = 0;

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
  if (count == 0 || descriptors_sent_.fetch_add(count) + count <= kFreeUses) return 0;
  return probe_under_half(RLIMIT_NOFILE, kMostInFlight, try_sending_descriptor);
}

Outcome UserQuota::admit_watcher() {
  constexpr std::uint64_t kFreeWatchers = 4, kKeptWatchers = 32;
  if (++watchers_made_ <= kFreeWatchers) return 0;
  // A trial that fails has for a moment taken all that was left, so it is not soon repeated.
  const std::int64_t now = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::seconds(1);
  if (now == watchers_refused_at_) return Errno{EMFILE};
  std::array<Fd, kKeptWatchers> trial;
  for (Fd& watcher : trial) {
    Result<Fd> made = own(host_call(SYS_inotify_init1, 0));
    if (!made) watchers_refused_at_ = now;
    watcher = TRY(std::move(made));
  }
  return 0;
}

Outcome UserQuota::admit_watch() {
  if (++watches_ <= most_watches) return 0;
  release_watch();
  return Errno{ENOSPC};
}

void UserQuota::learn_limits() {
  constexpr std::int64_t kSmallestDefault = 8192;
  std::int64_t whole = kSmallestDefault;
  std::ifstream("/proc/sys/fs/inotify/max_user_watches") >> whole;
  std::int64_t in_namespace = whole;
  std::ifstream("/proc/sys/user/max_inotify_watches") >> in_namespace;
  most_watches = std::min(whole, in_namespace) / 2;
}

}  // namespace cordon::vmm
