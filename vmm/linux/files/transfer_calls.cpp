// Reading and writing. The host kernel copies straight to and from guest memory.
#include <poll.h>

#include "vmm/linux/buffers.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/disk_meter.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sockets/name_server.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/terminals/terminal.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr std::int64_t kFilePosition = -1;

Outcome write_buffers(const OpenFile& file, std::vector<iovec> buffers, std::int64_t offset, int flags) {
  std::uint64_t total = 0;
  for (const iovec& buffer : buffers) {
    if (buffer.iov_len > INT64_MAX) return Errno{EINVAL};
    total += std::min(buffer.iov_len, GuestMemory::kSize);
  }
  return meter_write(file, offset, total, [&](std::uint64_t room) {
    for (iovec& buffer : buffers) room -= buffer.iov_len = std::min(buffer.iov_len, room);
    return blocking_host_call(SYS_pwritev2, file.fd(), buffers.data(), buffers.size(), offset, 0, flags);
  });
}

Outcome sys_read(Thread& thread, GuestFd fd, GuestBytes bytes, std::size_t size) {
  const FileRef file = TRY(thread.file(fd));
  const auto read = [&] { return blocking_host_call(SYS_read, file->fd(), bytes.for_kernel(size), size); };
  return file->traits.is_terminal ? read_terminal(thread, *file, read) : read();
}

Outcome sys_write(Thread& thread, GuestFd fd, GuestBytes bytes, std::size_t size) {
  const FileRef file = TRY(thread.file(fd));
  if (file->traits.is_terminal) return write_terminal(thread, *file, std::array{GuestBuffer{bytes, size}});
  const auto write = [&] {
    return meter_write(*file, kFilePosition, size, [&](std::uint64_t room) {
      return blocking_host_call(SYS_write, file->fd(), bytes.for_kernel(size), room);
    });
  };
  return faces_name_server(*file) ? ask_name_server(thread, file, write) : write();
}

Outcome sys_pwrite64(Thread& thread, GuestFd fd, GuestBytes bytes, std::size_t size, std::int64_t offset) {
  if (offset < 0) return Errno{EINVAL};
  const FileRef file = TRY(thread.file(fd));
  return meter_write(*file, offset, size, [&](std::uint64_t room) {
    return blocking_host_call(SYS_pwrite64, file->fd(), bytes.for_kernel(size), room, offset);
  });
}

Outcome sys_pwritev2(Thread& thread, GuestFd fd, GuestPtr<GuestBuffer> buffers, std::uint64_t count,
                     std::int64_t offset, long /*offset_high*/, int flags) {
  const FileRef file = TRY(thread.file(fd));
  if (flags & ~(RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_HIPRI))
    return unsupported(EOPNOTSUPP, "pwritev2", flags);
  if (file->traits.is_terminal && offset == kFilePosition && count <= UIO_MAXIOV)
    return write_terminal(thread, *file, TRY(buffers.read(count)));
  const auto write = [&]() -> Outcome {
    return write_buffers(*file, TRY(translate_buffers(buffers, count, EINVAL)), offset, flags);
  };
  return faces_name_server(*file) ? ask_name_server(thread, file, write) : write();
}

Outcome sys_preadv2(Thread& thread, GuestFd fd, GuestPtr<GuestBuffer> buffers, std::uint64_t count,
                    std::int64_t offset, long /*offset_high*/, int flags) {
  const FileRef file = TRY(thread.file(fd));
  if (flags & ~(RWF_NOWAIT | RWF_HIPRI)) return unsupported(EOPNOTSUPP, "preadv2", flags);
  const std::vector<iovec> translated = TRY(translate_buffers(buffers, count, EINVAL));
  const auto read = [&] {
    return blocking_host_call(SYS_preadv2, file->fd(), translated.data(), translated.size(), offset, 0,
                              flags);
  };
  return file->traits.is_terminal ? read_terminal(thread, *file, read) : read();
}

template <auto Transfer>
Outcome at_position(Thread& thread, GuestFd fd, GuestPtr<GuestBuffer> buffers, std::uint64_t count) {
  return Transfer(thread, fd, buffers, count, kFilePosition, 0, 0);
}

template <auto Transfer>
Outcome at_offset(Thread& thread, GuestFd fd, GuestPtr<GuestBuffer> buffers, std::uint64_t count,
                  std::int64_t offset) {
  return offset < 0 ? Errno{EINVAL} : Transfer(thread, fd, buffers, count, offset, 0, 0);
}

constexpr auto sys_readv = at_position<sys_preadv2>, sys_writev = at_position<sys_pwritev2>;
constexpr auto sys_preadv = at_offset<sys_preadv2>, sys_pwritev = at_offset<sys_pwritev2>;

// Programs ask to copy far more than there is, and room set aside for all that would be kept from their
// neighbours.
Result<std::size_t> size_of_copy(const OpenFile& source, const OpenFile& target, std::size_t asked) {
  constexpr off_t kUnsizedFile = 64 << 10;
  if (!target.traits.metered || asked > INT64_MAX) return asked;
  struct stat status {};
  TRY(host_call(SYS_fstat, source.fd(), &status));
  if (!S_ISREG(status.st_mode)) return asked;
  return std::min<std::size_t>(asked, status.st_size > 0 ? status.st_size : kUnsizedFile);
}

// A socket or pipe would hold the file's own pages, which the guest could fill with labelled data after
// closing it. On EINVAL, programs copy instead.
bool may_lend_pages_to(const OpenFile& target) {
  return S_ISREG(target.type()) || !cell.started || !cordon_word(&cell.tables, CORDON_LABEL_TABLE);
}

Outcome sys_sendfile(Thread& thread, GuestFd to, GuestFd from, GuestPtr<off_t> offset, std::size_t size) {
  const FileRef source = TRY(thread.file(from)), target = TRY(thread.file(to));
  if (!may_lend_pages_to(*target)) return Errno{EINVAL};
  return meter_write(
      *target, kFilePosition, TRY(size_of_copy(*source, *target, size)), [&](std::uint64_t room) {
        return blocking_host_call(SYS_sendfile, target->fd(), source->fd(), offset.for_kernel(), room);
      });
}

Outcome sys_copy_file_range(Thread& thread, GuestFd from, GuestPtr<off_t> from_offset, GuestFd to,
                            GuestPtr<off_t> to_offset, std::size_t size, unsigned flags) {
  const FileRef source = TRY(thread.file(from)), target = TRY(thread.file(to));
  off_t offset = to_offset ? TRY(to_offset.read()) : kFilePosition;
  size = TRY(size_of_copy(*source, *target, std::min<std::size_t>(size, INT_MAX)));
  const long copied = TRY(meter_write(*target, offset, size, [&](std::uint64_t room) {
    return blocking_host_call(SYS_copy_file_range, source->fd(), from_offset.for_kernel(), target->fd(),
                              to_offset ? &offset : nullptr, room, flags);
  }));
  TRY(to_offset.write_unless_null(offset));
  return copied;
}

// The meter holds a lock and room while a call runs, so the wait for the pipe comes outside it.
Outcome splice_into_file(const OpenFile& pipe, const OpenFile& file, off_t* offset, std::size_t size,
                         unsigned flags) {
  const Outcome capacity = host_call(SYS_fcntl, pipe.fd(), F_GETPIPE_SZ);
  if (!capacity) return Errno{EINVAL};
  const auto move = [&](std::uint64_t room) {
    return blocking_host_call(SYS_splice, pipe.fd(), nullptr, file.fd(), offset, room,
                              flags | SPLICE_F_NONBLOCK);
  };
  for (pollfd filled{pipe.fd(), POLLIN, 0};;) {
    const Outcome moved =
        meter_write(file, offset ? *offset : kFilePosition, std::min<std::size_t>(size, *capacity), move);
    if (moved.error() != EAGAIN || (flags & SPLICE_F_NONBLOCK) ||
        (TRY(host_call(SYS_fcntl, pipe.fd(), F_GETFL)) & O_NONBLOCK)) {
      return moved;
    }
    TRY(blocking_host_call(SYS_ppoll, &filled, 1, nullptr, nullptr));
  }
}

Outcome sys_splice(Thread& thread, GuestFd from, GuestPtr<off_t> from_offset, GuestFd to,
                   GuestPtr<off_t> to_offset, std::size_t size, unsigned flags) {
  const FileRef source = TRY(thread.file(from)), target = TRY(thread.file(to));
  if (!may_lend_pages_to(*target)) return Errno{EINVAL};
  if (!target->traits.metered) {
    return blocking_host_call(SYS_splice, source->fd(), from_offset.for_kernel(), target->fd(),
                              to_offset.for_kernel(), size, flags);
  }
  if (from_offset) return Errno{ESPIPE};
  off_t offset = to_offset ? TRY(to_offset.read()) : 0;
  if (offset < 0) return Errno{EINVAL};
  const long moved = TRY(splice_into_file(*source, *target, to_offset ? &offset : nullptr, size, flags));
  TRY(to_offset.write_unless_null(offset));
  return moved;
}

constexpr Syscall kTransferCalls[] = {
    CHECKED(read),     FORWARDED(pread64, kDescriptor, kBuffer, kValue, kValue),
    EMULATED(readv),   EMULATED(preadv),
    CHECKED(preadv2),  CHECKED(write),
    CHECKED(pwrite64), EMULATED(writev),
    EMULATED(pwritev), CHECKED(pwritev2, "No `RWF_APPEND`"),
    CHECKED(sendfile), CHECKED(copy_file_range),
    CHECKED(splice),   FORWARDED(tee, kDescriptor, kDescriptor, kValue, kValue),
};

}  // namespace

std::span<const Syscall> transfer_calls() { return kTransferCalls; }

}  // namespace cordon::vmm
