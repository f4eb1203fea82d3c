// inotify. A watch on a folder takes the right to list it, and its events name only what a listing would.
#include <sys/inotify.h>

#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/resolver.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

Outcome sys_inotify_init1(Thread& thread, int flags) {
  if (flags & ~(IN_NONBLOCK | IN_CLOEXEC)) return Errno{EINVAL};
  TRY(cell.shares->quota.admit_watcher());
  return thread.adopt(host_call(SYS_inotify_init1, flags), flags & IN_CLOEXEC);
}

Outcome sys_inotify_init(Thread& thread) { return sys_inotify_init1(thread, 0); }

Outcome add_counted_watch(int watcher, const std::string& path, std::uint32_t mask) {
  const auto add = [&](std::uint32_t how) {
    return host_call(SYS_inotify_add_watch, watcher, path.c_str(), how);
  };
  UserQuota& quota = cell.shares->quota;
  TRY(quota.admit_watch());
  // The kernel does not say whether it has made a watch or changed one, unless it is told to do only the
  // first.
  const Outcome made = add((mask & ~IN_MASK_ADD) | IN_MASK_CREATE);
  if (!made) quota.release_watch();
  return made.error() == EEXIST ? add(mask) : made;
}

Outcome sys_inotify_add_watch(Thread& thread, GuestFd fd, GuestBytes path, std::uint32_t mask) {
  const FileRef watcher = TRY(thread.file(fd));
  if (mask == 0 || ((mask & IN_MASK_ADD) && (mask & IN_MASK_CREATE))) return Errno{EINVAL};
  const Location location = TRY(resolve(thread, GuestFd::kWorkingDirectory, path, CORDON_OP_READ,
                                        follow_unless(mask & IN_DONT_FOLLOW)));
  const cordon_operation operation = location.kind == Location::kFolder ? CORDON_OP_LIST : CORDON_OP_READ;
  return attempt(decide_file(operation, location), [&]() -> Outcome {
    return add_counted_watch(watcher->fd(), pinned_path(TRY(location.held())), mask & ~IN_DONT_FOLLOW);
  });
}

Outcome sys_inotify_rm_watch(Thread& thread, GuestFd fd, int watch) {
  const FileRef watcher = TRY(thread.file(fd));
  TRY(host_call(SYS_inotify_rm_watch, watcher->fd(), watch));
  cell.shares->quota.release_watch();
  return 0;
}

constexpr Syscall kWatchCalls[] = {
    EMULATED(inotify_init),
    CHECKED(inotify_init1, "Leaves some of the user's instances to others"),
    CHECKED(inotify_add_watch, "On what may be read. Up to half of the user's watches"),
    CHECKED(inotify_rm_watch),
};

}  // namespace

std::span<const Syscall> watch_calls() { return kWatchCalls; }

}  // namespace cordon::vmm
