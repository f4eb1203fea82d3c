#include "vmm/linux/files/disk_meter.hpp"

#include "vmm/linux/access/decision.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

Result<std::uint64_t> size_of(int fd) {
  struct stat status {};
  TRY(host_call(SYS_fstat, fd, &status));
  return status.st_size;
}

// Room set aside while a call runs. What is not kept goes back.
class Reservation {
 public:
  explicit Reservation(std::uint64_t wanted) : size_(cell.ledger->reserve_disk(wanted)) {}
  Reservation(const Reservation&) = delete;
  ~Reservation() { cell.ledger->release_disk(size_); }

  std::uint64_t size() const { return size_; }
  void keep(std::uint64_t bytes) { size_ -= std::min(size_, bytes); }

 private:
  std::uint64_t size_;
};

std::uint64_t excess(std::uint64_t value, std::uint64_t over) { return value - std::min(value, over); }

}  // namespace

Outcome meter_write(const OpenFile& file, std::int64_t offset, std::uint64_t size,
                    const std::function<Outcome(std::uint64_t)>& write) {
  // Linux takes no more than this in one call, and refuses a size or offset with the sign bit set.
  constexpr std::uint64_t kLargestWrite = 0x7ffff000;
  if (!file.traits.metered || size == 0 || size > INT64_MAX || offset < -1) return write(size);
  size = std::min(size, kLargestWrite);
  const std::uint64_t before = TRY(size_of(file.fd()));
  std::uint64_t start = offset;
  if (TRY(host_call(SYS_fcntl, file.fd(), F_GETFL)) & O_APPEND) {
    start = before;
  } else if (offset < 0) {
    start = TRY(host_call(SYS_lseek, file.fd(), 0, SEEK_CUR));
  }
  Reservation room(excess(start + size, before));
  const std::uint64_t fitting = std::min(size, excess(before + room.size(), start));
  if (fitting == 0) return Errno{ENOSPC};
  const long written = TRY(write(fitting));
  if (!file.traits.is_private) room.keep(excess(start + written, before));
  return written;
}

Outcome meter_resize(int fd, bool is_private, std::uint64_t size, const std::function<Outcome()>& resize) {
  if (is_private || size > INT64_MAX) return resize();
  const std::uint64_t before = TRY(size_of(fd));
  Reservation room(excess(size, before));
  if (size > before + room.size()) return Errno{ENOSPC};
  TRY(resize());
  room.keep(room.size());
  cell.ledger->release_disk(excess(before, TRY(size_of(fd))));
  return 0;
}

Outcome meter_creation(const Location& location, const std::function<Outcome()>& create) {
  if (location.is_private) return create();
  Reservation room(Ledger::kNameCost);
  if (room.size() < Ledger::kNameCost) return Errno{ENOSPC};
  const long result = TRY(create());
  room.keep(room.size());
  return result;
}

Outcome meter_removal(const Location& location, const std::function<Outcome()>& remove) {
  if (location.is_private || location.kind == Location::kMissing ||
      !decide_file(CORDON_OP_REMOVE, location).allowed()) {
    return remove();
  }
  struct stat status {};
  const bool last_name = host_call(SYS_newfstatat, TRY(location.folder()), location.name.c_str(), &status,
                                   AT_SYMLINK_NOFOLLOW) &&
                         S_ISREG(status.st_mode) && status.st_nlink == 1 && status.st_size > 0;
  const Result<Fd> file = last_name ? location.open(O_RDONLY | O_NONBLOCK) : Errno{ENOENT};
  TRY(remove());
  // The space stays taken while anyone has the file open, and the kernel grants a lease only if nobody has.
  const bool freed = file && host_call(SYS_fstat, (*file).get(), &status) && status.st_nlink == 0 &&
                     host_call(SYS_fcntl, (*file).get(), F_SETLEASE, F_WRLCK);
  cell.ledger->release_disk(Ledger::kNameCost + (freed ? status.st_size : 0));
  return 0;
}

}  // namespace cordon::vmm
