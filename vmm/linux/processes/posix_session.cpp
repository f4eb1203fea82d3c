#include "vmm/linux/processes/posix_session.hpp"

#include <sys/resource.h>

#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

// Linux no longer enforces this limit, and guests see only a copy, so it is free to hold the session's id.
// Like a session, it passes to children, ends with its process and can be read by others.
constexpr int kSessionLimit = RLIMIT_LOCKS;
constexpr pid_t kFirstSession = 1;

}  // namespace

Outcome session_of(pid_t pid) {
  rlimit stored{};
  TRY(host_call(SYS_prlimit64, pid, kSessionLimit, nullptr, &stored));
  return stored.rlim_cur == stored.rlim_max ? kFirstSession : static_cast<pid_t>(stored.rlim_cur);
}

Outcome start_session() {
  const pid_t self = ::getpid();
  if (host_call(SYS_kill, -self, 0)) return Errno{EPERM};  // a group has this id
  rlimit stored{};
  TRY(host_call(SYS_prlimit64, 0, kSessionLimit, nullptr, &stored));
  stored.rlim_cur = self;
  TRY(host_call(SYS_prlimit64, 0, kSessionLimit, &stored, nullptr));
  TRY(host_call(SYS_setpgid, 0, 0));
  return self;
}

bool is_in_orphaned_group() {
  const long session = *session_of(0);
  return session != kFirstSession && session == ::getpgid(0);
}

Outcome set_process_group(pid_t pid, pid_t group) {
  if (group < 0) return Errno{EINVAL};
  if (pid == 0) pid = ::getpid();
  const long session = TRY(session_of(pid));
  const Outcome joined = session_of(group ? group : pid);
  const bool is_ours = session == TRY(session_of(0));
  if (!is_ours || session == pid || (joined && *joined != session)) return Errno{EPERM};
  return host_call(SYS_setpgid, pid, group);
}

}  // namespace cordon::vmm
