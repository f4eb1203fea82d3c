// Making, copying and controlling descriptors.
#include <linux/close_range.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "vmm/linux/files/disk_meter.hpp"
#include "vmm/linux/files/open_reports.hpp"
#include "vmm/linux/files/private_files.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sockets/interfaces.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/terminals/terminal.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr unsigned kForwardedIoctls[] = {FIONBIO, FIONREAD};

void before_replacing(Thread& thread, GuestFd fd) {
  if (!thread.pending_child()) thread.process().output.before_replacing(fd);
}

// epoll tells duplicates apart by number, so each needs a host descriptor of its own.
Result<FileRef> duplicate_file(Thread& thread, GuestFd fd) {
  const FileRef file = TRY(thread.file(fd));
  FileRef copy = make_file(TRY(own(host_call(SYS_fcntl, file->fd(), F_DUPFD_CLOEXEC, 0))), file->traits);
  copy->brokered_peer = file->brokered_peer.load();
  return copy;
}

Outcome sys_close(Thread& thread, GuestFd fd) {
  before_replacing(thread, fd);
  return thread.state().descriptors.close(fd);
}

Outcome sys_close_range(Thread& thread, unsigned first, unsigned last, unsigned flags) {
  if (first > last || (flags & ~(CLOSE_RANGE_CLOEXEC | CLOSE_RANGE_UNSHARE))) return Errno{EINVAL};
  if (flags & CLOSE_RANGE_UNSHARE) return unsupported(EINVAL, "close_range CLOSE_RANGE_UNSHARE");
  for (const GuestFd fd : thread.state().descriptors.numbers()) {
    if (static_cast<unsigned>(fd) < first || static_cast<unsigned>(fd) > last) continue;
    // Another thread may have closed it since.
    (flags ? thread.state().descriptors.set_close_on_exec(fd, true) : sys_close(thread, fd)).ignore_error();
  }
  return 0;
}

Outcome sys_dup(Thread& thread, GuestFd fd) {
  return thread.state().descriptors.add(TRY(duplicate_file(thread, fd)), false);
}

Outcome sys_dup3(Thread& thread, GuestFd fd, GuestFd target, int flags) {
  if (fd == target || (flags & ~O_CLOEXEC)) return Errno{EINVAL};
  FileRef copy = TRY(duplicate_file(thread, fd));
  before_replacing(thread, target);
  return thread.state().descriptors.put(target, std::move(copy), flags);
}

Outcome sys_dup2(Thread& thread, GuestFd fd, GuestFd target) {
  TRY(thread.file(fd));
  return fd == target ? static_cast<long>(fd) : sys_dup3(thread, fd, target, 0);
}

Outcome sys_fcntl(Thread& thread, GuestFd fd, int command, unsigned long argument) {
  DescriptorTable& descriptors = thread.state().descriptors;
  const FileRef file = TRY(thread.file(fd));
  switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
      if (static_cast<unsigned>(argument) >= thread.process().limit(RLIMIT_NOFILE)) return Errno{EINVAL};
      return descriptors.add(TRY(duplicate_file(thread, fd)), command == F_DUPFD_CLOEXEC, argument);
    case F_GETFD:
      return TRY(descriptors.closes_on_exec(fd)) ? FD_CLOEXEC : 0;
    case F_SETFD:
      return descriptors.set_close_on_exec(fd, argument & FD_CLOEXEC);
    case F_GETFL:
      return TRY(host_call(SYS_fcntl, file->fd(), F_GETFL)) & ~O_NOFOLLOW;
    case F_SETFL:
      if (argument & O_ASYNC) return unsupported(EINVAL, "fcntl O_ASYNC");
      return host_call(SYS_fcntl, file->fd(), F_SETFL, argument);
    case F_GETPIPE_SZ:
    case F_SETPIPE_SZ:
      return host_call(SYS_fcntl, file->fd(), command, argument);
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
      return blocking_host_call(SYS_fcntl, file->fd(), command,
                                GuestPtr<struct flock>{argument}.for_kernel());
    case F_ADD_SEALS:
    case F_GET_SEALS:
      return Errno{EINVAL};  // as for any file that is not Linux's own kind of memory file
    case F_SETOWN:
    case F_GETOWN:
    case F_SETOWN_EX:
    case F_GETOWN_EX:
    case F_SETSIG:
    case F_GETSIG:
    case F_SETLEASE:
    case F_GETLEASE:
    case F_NOTIFY:
      return unsupported(EINVAL, "fcntl", command);
    default:
      return Errno{EINVAL};
  }
}

// Requests for terminals and devices are how programs tell those from files, and copying programs try to
// clone and map a file before they read it.
Errno decline_ioctl(unsigned request) {
  constexpr unsigned kCloneFile = 0x40049409, kCloneRange = 0x4020940d, kMapExtents = 0xc020660b;
  constexpr unsigned kFileSystemTypes[] = {'f', 'X', 0x94}, kSocketType = 0x89;
  if (request == kCloneFile || request == kCloneRange || request == kMapExtents) return {EOPNOTSUPP};
  const bool linux_has_it = request == FIOASYNC || _IOC_TYPE(request) == kSocketType ||
                            std::ranges::count(kFileSystemTypes, _IOC_TYPE(request));
  return linux_has_it ? unsupported(ENOTTY, "ioctl", request) : Errno{ENOTTY};
}

Outcome sys_ioctl(Thread& thread, GuestFd fd, unsigned request, GuestPtr<int> argument) {
  const FileRef file = TRY(thread.file(fd));
  if (request == FIOCLEX || request == FIONCLEX) {
    if (TRY(host_call(SYS_fcntl, file->fd(), F_GETFL)) & O_PATH) return Errno{EBADF};
    return thread.state().descriptors.set_close_on_exec(fd, request == FIOCLEX);
  }
  if (is_interface_ioctl(request)) return answer_interface_ioctl(*file, request, argument.as<char>());
  if (std::ranges::count(kForwardedIoctls, request))
    return host_call(SYS_ioctl, file->fd(), request, argument.for_kernel());
  if (const auto terminal = file->traits.is_terminal ? Terminal::at(file->fd()) : std::nullopt)
    return control_terminal(thread, *terminal, request, argument.address);
  return decline_ioctl(request);
}

Outcome sys_pipe2(Thread& thread, GuestPtr<int> numbers, int flags) {
  if (flags & ~(O_CLOEXEC | O_NONBLOCK | O_DIRECT)) return Errno{EINVAL};
  int ends[2];
  TRY(host_call(SYS_pipe2, ends, flags));
  return thread.state().descriptors.add_pair(Fd(ends[0]), Fd(ends[1]), flags & O_CLOEXEC, numbers);
}

Outcome sys_pipe(Thread& thread, GuestPtr<int> numbers) { return sys_pipe2(thread, numbers, 0); }

Outcome sys_eventfd2(Thread& thread, unsigned count, int flags) {
  return thread.adopt(host_call(SYS_eventfd2, count, flags), flags & EFD_CLOEXEC);
}

Outcome sys_eventfd(Thread& thread, unsigned count) { return sys_eventfd2(thread, count, 0); }

Outcome sys_memfd_create(Thread& thread, GuestBytes name, unsigned flags) {
  constexpr std::size_t kLongestName = 250;
  if (flags & ~(MFD_CLOEXEC | MFD_ALLOW_SEALING)) return Errno{EINVAL};
  TRY(read_string(name, kLongestName, EINVAL));
  Fd file = TRY(create_memory_file());
  return thread.state().descriptors.add(make_file(std::move(file), {.is_private = true, .metered = true}),
                                        flags & MFD_CLOEXEC);
}

Outcome sys_ftruncate(Thread& thread, GuestFd fd, std::uint64_t size) {
  const FileRef file = TRY(thread.file(fd));
  const auto resize = [&] { return host_call(SYS_ftruncate, file->fd(), size); };
  return file->traits.metered ? meter_resize(file->fd(), file->traits.is_private, size, resize) : resize();
}

Outcome sys_fallocate(Thread& thread, GuestFd fd, int mode, std::int64_t offset, std::int64_t size) {
  const FileRef file = TRY(thread.file(fd));
  if (offset < 0 || size <= 0) return Errno{EINVAL};
  if (mode != 0) return unsupported(EOPNOTSUPP, "fallocate", mode);
  const auto extend = [&] { return blocking_host_call(SYS_fallocate, file->fd(), 0, offset, size); };
  const std::uint64_t end = static_cast<std::uint64_t>(offset) + size;
  return file->traits.metered ? meter_resize(file->fd(), file->traits.is_private, end, extend, size)
                              : extend();
}

Outcome sys_lseek(Thread& thread, GuestFd fd, off_t offset, int whence) {
  const FileRef file = TRY(thread.file(fd));
  const long position = TRY(host_call(SYS_lseek, file->fd(), offset, whence));
  if (position == 0 && whence == SEEK_SET) refresh_report(thread, *file);
  return position;
}

Outcome sys_getdents64(Thread& thread, GuestFd fd, GuestBytes entries, unsigned room) {
  const FileRef folder = TRY(thread.file(fd));
  const long size = TRY(blocking_host_call(SYS_getdents64, folder->fd(), entries.for_kernel(room), room));
  TRY(sort_process_listing(*folder, entries, size));
  return size;
}

constexpr Syscall kDescriptorCalls[] = {
    CHECKED(close),
    EMULATED(close_range),
    EMULATED(dup),
    EMULATED(dup2),
    CHECKED(dup3),
    CHECKED(fcntl, "Flags, duplicates, locks and pipe sizes. No leases, seals or `O_ASYNC`"),
    EMULATED(ioctl,
             "`FIONBIO`, `FIONREAD`, `FIOCLEX`, `FIONCLEX`. On a terminal: its modes, queues, size and job "
             "control, but no `TIOCSTI`"),
    EMULATED(pipe),
    CHECKED(pipe2),
    EMULATED(eventfd),
    CHECKED(eventfd2),
    EMULATED(memfd_create, "Counts against the disk limit. No seals"),
    CHECKED(ftruncate),
    CHECKED(fallocate, "Mode 0"),
    CHECKED(lseek),
    FORWARDED(flock, kDescriptor, kValue),
    FORWARDED(fsync, kDescriptor),
    FORWARDED(fdatasync, kDescriptor),
    FORWARDED(fadvise64, kDescriptor, kValue, kValue, kValue),
    CHECKED(getdents64),
    DECLINED(io_uring_setup, ENOSYS),
};

}  // namespace

std::span<const Syscall> descriptor_calls() { return kDescriptorCalls; }
std::span<const unsigned> forwarded_ioctls() { return kForwardedIoctls; }

}  // namespace cordon::vmm
