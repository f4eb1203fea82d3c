#include "vmm/linux/files/disk_meter.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "base/path.hpp"
#include "vmm/linux/access/decision.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/private_room.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

using LockedFile = DiskAccount::LockedFile;
constexpr std::uint64_t kNameCost = DiskAccount::kNameCost;

DiskAccount& disk() { return cell.usage->disk; }

// Room set aside while a call runs. What is not kept goes back.
class Reservation {
 public:
  explicit Reservation(std::uint64_t wanted) : wanted_(wanted), size_(disk().reserve(wanted)) {}
  Reservation(const Reservation&) = delete;
  ~Reservation() { disk().release(size_); }

  std::uint64_t size() const { return size_; }
  bool is_short() const { return size_ < wanted_; }
  void keep() { size_ = 0; }

 private:
  std::uint64_t wanted_, size_;
};

std::uint64_t excess(std::uint64_t value, std::uint64_t over) { return value - std::min(value, over); }

std::uint64_t stored_bytes(const struct stat& status) {
  return static_cast<std::uint64_t>(status.st_blocks) * 512;
}

// NFS gives a hidden name to a file that is held as it is removed, and deletes it when its last holder lets
// go. Empty for any other.
std::string hidden_name_of(const Fd& removed) {
  struct stat status {};
  if (!host_call(SYS_fstat, removed.get(), &status) || status.st_nlink == 0) return {};
  const Result<std::string> path = read_link(AT_FDCWD, pinned_path(removed.get()));
  return path && last_name(*path).starts_with(".nfs") ? last_name(*path) : "";
}

// For a call whose cost is known beforehand.
Outcome charge(std::uint64_t cost, const std::function<Outcome()>& call) {
  disk().make_room(cost);
  Reservation room(cost);
  if (room.is_short()) return Errno{ENOSPC};
  const long result = TRY(call());
  room.keep();
  return result;
}

Result<std::uint64_t> start_of_write(const OpenFile& file, std::int64_t offset, std::uint64_t file_size) {
  const std::uint64_t position = offset < 0 ? TRY(host_call(SYS_lseek, file.fd(), 0, SEEK_CUR)) : offset;
  if (position == file_size) return position;
  return TRY(host_call(SYS_fcntl, file.fd(), F_GETFL)) & O_APPEND ? file_size : position;
}

// Writes as much as there is room for. Anything that lands below `size` may be filling a hole.
Outcome write_within_limit(std::uint64_t start, std::uint64_t count, std::uint64_t size, std::uint64_t holes,
                           const std::function<Outcome(std::uint64_t)>& write) {
  const std::uint64_t filling = std::min({holes, count, excess(size, start)});
  const Reservation room(filling + excess(start + count, size));
  const std::uint64_t fitting =
      room.size() < filling ? room.size() : std::min(count, excess(size + room.size() - filling, start));
  return fitting > 0 ? write(fitting) : Errno{ENOSPC};
}

}  // namespace

Outcome meter_write(const OpenFile& file, std::int64_t offset, std::uint64_t size,
                    const std::function<Outcome(std::uint64_t)>& write) {
  // Linux takes no more than this in one call, and refuses a size or offset with the sign bit set.
  constexpr std::uint64_t kLargestWrite = 0x7ffff000;
  if (!file.traits.metered || size == 0 || size > INT64_MAX || offset < -1) return write(size);
  size = std::min(size, kLargestWrite);
  const auto attempt_write = [&]() -> Outcome {
    if (file.traits.is_private) {
      // There a hole costs nothing, so with room for every byte it does not matter where they go.
      if (const Reservation room(size); !room.is_short()) return write(size);
      struct stat status {};
      TRY(host_call(SYS_fstat, file.fd(), &status));
      return write_within_limit(TRY(start_of_write(file, offset, status.st_size)), size, status.st_size,
                                excess(status.st_size, stored_bytes(status)), write);
    }
    LockedFile locked(disk(), file.fd(), "");
    const std::uint64_t start = TRY(start_of_write(file, offset, locked.size()));
    return write_within_limit(start, size, locked.size(), locked.unpaid_holes(), [&](std::uint64_t fitting) {
      const Outcome written = write(fitting);
      locked.settle(file.fd(), std::max(fitting, excess(start + fitting, locked.size())));
      return written;
    });
  };
  disk().make_room(size);
  const Outcome written = attempt_write();
  if (written.error() != ENOSPC) return written;
  // A write past the end needs more room than its size.
  disk().collect_deleted();
  return attempt_write();
}

Outcome meter_resize(int fd, bool is_private, std::uint64_t size, const std::function<Outcome()>& resize,
                     std::uint64_t filling) {
  if ((is_private && filling == 0) || size > INT64_MAX) return resize();
  disk().make_room(size);
  if (is_private) {
    struct stat status {};
    TRY(host_call(SYS_fstat, fd, &status));
    const Reservation room(
        std::min(filling, excess(std::max<std::uint64_t>(size, status.st_size), stored_bytes(status))));
    return room.is_short() ? Errno{ENOSPC} : resize();
  }
  LockedFile locked(disk(), fd, "");
  const Reservation room(excess(size, locked.size()) + std::min(filling, locked.unpaid_holes()));
  if (room.is_short()) return Errno{ENOSPC};
  const Outcome resized = resize();
  locked.settle(fd, room.size());
  return resized;
}

Outcome meter_holes(const OpenFile& file) {
  if (!file.traits.metered || file.traits.is_private) return 0;
  if ((TRY(host_call(SYS_fcntl, file.fd(), F_GETFL)) & O_ACCMODE) != O_RDWR) return 0;
  disk().make_room(UINT64_MAX);
  LockedFile locked(disk(), file.fd(), "");
  const Reservation room(locked.unpaid_holes());
  if (room.is_short()) return Errno{ENOSPC};
  if (room.size() > 0) locked.pay_for_holes();
  return 0;
}

Outcome meter_creation(const Location& location, const std::function<Outcome()>& create) {
  if (!location.is_private) return charge(kNameCost, create);
  if (location.kind == Location::kMissing) TRY(require_private_inode());
  return create();
}

Result<Fd> open_metered(const Location& location, cordon_operation operation, int flags, mode_t mode) {
  Fd file;
  const auto open = [&]() -> Outcome {
    file = TRY(location.open(flags, mode));
    return 0;
  };
  const bool creates = operation == CORDON_OP_CREATE;
  if (location.is_private && creates && decide_file(operation, location).allowed())
    TRY(require_private_inode());
  if (location.is_private || location.descriptor || !(creates || (flags & O_TRUNC)) ||
      !decide_file(operation, location).allowed()) {
    TRY(open());
  } else if ((flags & O_TMPFILE) == O_TMPFILE) {
    TRY(charge(kNameCost, open));
    Result<Fd> again = own(host_call(SYS_openat, AT_FDCWD, pinned_path(file.get()).c_str(), O_RDONLY));
    if (again) disk().watch_deleted({std::move(*again)});
  } else {
    disk().make_room(kNameCost);
    // Another thread may have made the file since it was looked up.
    LockedFile old(disk(), TRY(location.folder()), location.name().c_str());
    Reservation room(creates && !old.exists() ? kNameCost : 0);
    if (room.is_short()) return Errno{ENOSPC};
    TRY(open());
    room.keep();
    old.settle(file.get(), 0);
  }
  return file;
}

Outcome meter_removal(const Location& location, const std::function<Outcome()>& remove) {
  if (location.is_private || location.kind == Location::kMissing ||
      !decide_file(CORDON_OP_REMOVE, location).allowed()) {
    return remove();
  }
  Result<Fd> file = Errno{ENOENT};
  struct stat after {};
  {
    const LockedFile old(disk(), TRY(location.folder()), location.name().c_str());
    if (old.is_regular() && old.status().st_nlink == 1) file = location.open(O_RDONLY | O_NONBLOCK);
    TRY(remove());
    // Renaming a file onto another of its own names does nothing.
    if (old.status().st_nlink > 1 &&
        host_call(SYS_newfstatat, TRY(location.folder()), location.name().c_str(), &after,
                  AT_SYMLINK_NOFOLLOW) &&
        after.st_ino == old.status().st_ino) {
      return 0;
    }
  }
  if (!file) {
    disk().release(kNameCost);
  } else if (const std::string hidden = hidden_name_of(*file); hidden.empty()) {
    disk().watch_deleted({std::move(*file)});
  } else {
    std::uint64_t cost = 0;
    if (const LockedFile old(disk(), (*file).get(), ""); old.is_regular())
      cost = old.size() - old.unpaid_holes();
    // Holding the file would keep it, and its folder, from going.
    disk().watch_deleted({duplicate(TRY(location.folder())), hidden, cost});
  }
  return 0;
}

Outcome meter_attribute(bool is_private, std::uint64_t size, int flags,
                        const std::function<Outcome(int)>& set, const std::function<Outcome()>& old_size) {
  if (is_private) TRY(require_private_inode());
  if (is_private || size > XATTR_SIZE_MAX) return set(flags);
  disk().has_set_attributes = true;
  const std::uint64_t cost = std::max(size, kNameCost);
  if (flags != XATTR_REPLACE) {
    const Outcome created = charge(cost, [&] { return set(flags ? flags : XATTR_CREATE); });
    if (flags || created.error() != EEXIST) return created;
  }
  if (size <= kNameCost) return set(flags);
  const Outcome old = flags ? 0 : old_size();
  return charge(excess(cost, std::max<std::uint64_t>(old ? *old : 0, kNameCost)), [&] { return set(flags); });
}

Outcome meter_attribute_removal(bool is_private, const std::function<Outcome()>& remove) {
  TRY(remove());
  if (!is_private) disk().release(kNameCost);
  return 0;
}

}  // namespace cordon::vmm
