#include "vmm/linux/mailbox/served_calls.hpp"

#include <linux/futex.h>
#include <poll.h>
#include <sys/stat.h>

#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

enum class Condition : char {
  kNever,
  kAlways,
  kReadable,  // its first argument is a descriptor, on which it would not wait
  kWritable,
  kNoTerminal,
  kEventsInThird,  // it has something to report at once, whatever the timeout in that argument
  kEventsInFourth,
  kWakes,
};

constexpr auto kConditions = [] {
  std::array<Condition, 512> table{};
  const auto set = [&](Condition condition, std::initializer_list<unsigned> numbers) {
    for (const unsigned number : numbers) table[number] = condition;
  };
  set(Condition::kAlways, {SYS_open,
                           SYS_openat,
                           SYS_creat,
                           SYS_close,
                           SYS_dup,
                           SYS_dup2,
                           SYS_dup3,
                           SYS_fcntl,
                           SYS_flock,
                           SYS_pipe,
                           SYS_pipe2,
                           SYS_lseek,
                           SYS_pread64,
                           SYS_pwrite64,
                           SYS_preadv,
                           SYS_pwritev,
                           SYS_ftruncate,
                           SYS_fadvise64,
                           SYS_getdents64,
                           SYS_stat,
                           SYS_lstat,
                           SYS_fstat,
                           SYS_newfstatat,
                           SYS_statx,
                           SYS_statfs,
                           SYS_fstatfs,
                           SYS_access,
                           SYS_faccessat,
                           SYS_faccessat2,
                           SYS_readlink,
                           SYS_readlinkat,
                           SYS_getcwd,
                           SYS_chdir,
                           SYS_fchdir,
                           SYS_chmod,
                           SYS_fchmod,
                           SYS_fchmodat,
                           SYS_chown,
                           SYS_lchown,
                           SYS_fchown,
                           SYS_fchownat,
                           SYS_utimensat,
                           SYS_getxattr,
                           SYS_lgetxattr,
                           SYS_fgetxattr,
                           SYS_listxattr,
                           SYS_llistxattr,
                           SYS_flistxattr,
                           SYS_mkdir,
                           SYS_mkdirat,
                           SYS_rmdir,
                           SYS_unlink,
                           SYS_unlinkat,
                           SYS_rename,
                           SYS_renameat,
                           SYS_renameat2,
                           SYS_link,
                           SYS_linkat,
                           SYS_symlink,
                           SYS_symlinkat,
                           SYS_umask,
                           SYS_getpid,
                           SYS_getppid,
                           SYS_getuid,
                           SYS_geteuid,
                           SYS_getgid,
                           SYS_getegid,
                           SYS_getrandom,
                           SYS_uname,
                           SYS_epoll_ctl,
                           SYS_getsockopt,
                           SYS_getsockname,
                           SYS_getpeername,
                           SYS_mmap,
                           SYS_munmap,
                           SYS_mprotect,
                           SYS_madvise,
                           SYS_brk,
                           SYS_copy_file_range,
                           SYS_rt_sigaction});
  set(Condition::kReadable, {SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg});
  set(Condition::kWritable, {SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg});
  set(Condition::kNoTerminal, {SYS_ioctl});
  set(Condition::kEventsInThird, {SYS_poll});
  set(Condition::kEventsInFourth, {SYS_epoll_wait, SYS_epoll_pwait});
  set(Condition::kWakes, {SYS_futex});
  return table;
}();

// Job control goes by the signal mask of the thread that uses a terminal, so those are left alone. A wait
// that begins after this has looked is slow, but right.
bool can_use_now(Thread& server, GuestFd fd, short events) {
  const Result<FileRef> file = server.file(fd);
  if (!file || (*file)->traits.is_terminal) return false;
  const mode_t type = (*file)->type();
  // The only other devices are null, zero, full and the random ones.
  if (S_ISREG(type) || S_ISDIR(type) || S_ISCHR(type) || events == 0) return true;
  pollfd request{(*file)->fd(), events, 0};
  timespec no_wait{};
  const Outcome ready = host_call(SYS_ppoll, &request, 1, &no_wait, nullptr);
  if (ready && *ready) return true;
  const Outcome flags = host_call(SYS_fcntl, request.fd, F_GETFL);
  return flags && (*flags & O_NONBLOCK);
}

std::optional<Outcome> serve_events(Thread& server, std::uint32_t number, Arguments arguments, int timeout) {
  const bool has_mask = number == SYS_epoll_pwait && arguments[timeout + 1];
  if (has_mask) return std::nullopt;
  const bool waits = static_cast<int>(std::exchange(arguments[timeout], 0)) != 0;
  const Outcome outcome = dispatch(server, number, arguments);
  return waits && outcome && *outcome == 0 ? std::nullopt : std::optional(outcome);
}

}  // namespace

bool suits_mailbox(std::uint32_t number) {
  return number < kConditions.size() && kConditions[number] != Condition::kNever;
}

std::optional<Outcome> serve_call(Thread& server, std::uint32_t number, Arguments arguments) {
  if (!suits_mailbox(number)) return std::nullopt;
  const auto fd = static_cast<GuestFd>(arguments[0]);
  const auto serve_if = [&](bool suits) -> std::optional<Outcome> {
    if (!suits) return std::nullopt;
    const Outcome outcome = dispatch(server, number, arguments);
    // These come with a signal for the thread that made the call.
    return outcome.error() == EPIPE || outcome.error() == EFBIG ? std::nullopt : std::optional(outcome);
  };
  switch (kConditions[number]) {
    case Condition::kReadable:
      return serve_if(can_use_now(server, fd, POLLIN));
    case Condition::kWritable:
      return serve_if(can_use_now(server, fd, POLLOUT));
    case Condition::kNoTerminal:
      return serve_if(can_use_now(server, fd, 0));
    case Condition::kEventsInThird:
      return serve_events(server, number, arguments, 2);
    case Condition::kEventsInFourth:
      return serve_events(server, number, arguments, 3);
    case Condition::kWakes:
      return serve_if((arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAKE);
    default:
      return serve_if(true);
  }
}

}  // namespace cordon::vmm
