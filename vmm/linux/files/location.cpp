#include "vmm/linux/files/location.hpp"

#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

// No LSM hook sees this, so it is safe before the policy has been asked.
Result<Fd> hold_without_links(bool is_private, const std::string& path, unsigned flags) {
  const open_how how{.flags = O_PATH | O_CLOEXEC | flags, .resolve = RESOLVE_NO_SYMLINKS};
  const char* const name = !is_private ? path.c_str() : path == "/" ? "." : path.c_str() + 1;
  return own(host_call(SYS_openat2, cell.private_root.get(), name, &how, sizeof how));
}

// The host's /proc, mounted somewhere that the policy grants, would show the cell and its neighbours. It
// fails to say what it is only if a security module refuses. A remote file system fails in other ways.
long file_system_of(const Fd& file) {
  struct statfs system {};
  const Outcome asked = host_call(SYS_fstatfs, file.get(), &system);
  return asked.error() == EACCES || asked.error() == EPERM ? PROC_SUPER_MAGIC : system.f_type;
}

bool is_stored(const struct stat& status) { return major(status.st_dev) != 0 || status.st_blocks != 0; }

bool stat_goes_unreported(const Place& place) {
  if (!cell.start.kernel_enforces) return true;
  const unsigned rights = cordon_row(&cell.tables, file_view().state_of(place), CORDON_ROW_RIGHTS);
  return (rights & CORDON_MAY_READ) && !(rights & CORDON_WATCH);
}

void find_kind(Location& found) {
  const int file = found.file.get();
  struct stat status {};
  if (stat_goes_unreported(found) && host_call(SYS_fstat, file, &status)) found.status = status;
  const bool is_folder = found.status
                             ? S_ISDIR(status.st_mode)
                             : own(host_call(SYS_openat, file, ".", O_PATH | O_DIRECTORY)).error() != ENOTDIR;
  found.kind = is_folder ? Location::kFolder : Location::kOther;
  if (is_folder || (found.status && !S_ISLNK(status.st_mode))) return;
  if (Result<std::string> target = read_link(file, "")) {
    found.kind = Location::kLink;
    found.link_target = std::move(*target);
  }
}

}  // namespace

Location Location::examine(Place place, std::string guest) {
  Location found{std::move(place), std::move(guest)};
  Result<Fd> file = hold_without_links(found.is_private, found.real, O_NOFOLLOW);
  if (!file) {
    found.missing_because = file.error();
    return found;
  }
  found.file = std::move(*file);
  find_kind(found);
  if (found.is_private || (found.status && is_stored(*found.status))) return found;
  const long system = file_system_of(found.file);
  found.in_procfs = system == PROC_SUPER_MAGIC;
  // Only asking for a folder has the host mount one that waits there.
  if (system != AUTOFS_SUPER_MAGIC) return found;
  if (Result<Fd> mounted = hold_without_links(false, found.real, O_DIRECTORY)) {
    found.file = std::move(*mounted);
    found.status.reset();
  }
  return found;
}

Location Location::dead_end(Place place, std::string guest, int error) {
  Location nowhere{std::move(place), std::move(guest)};
  nowhere.missing_because = error;
  nowhere.is_dead_end = true;
  return nowhere;
}

Result<int> Location::held() const {
  if (descriptor) return descriptor->fd();
  if (!file) return Errno{missing_because};
  return file.get();
}

Result<int> Location::folder() const {
  if (parent) return parent.get();
  if (is_dead_end) return Errno{missing_because};
  Fd opened = TRY(hold_without_links(is_private, parent_of(real), O_DIRECTORY));
  if (!is_private && file_system_of(opened) == PROC_SUPER_MAGIC) return Errno{ENOENT};
  parent = std::move(opened);
  return parent.get();
}

Result<Fd> Location::open(int flags, mode_t mode) const {
  flags |= O_CLOEXEC | O_NOCTTY;
  if (!descriptor && ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE))
    return own(make_path_call({SYS_openat, TRY(pinned()), {}, flags | O_NOFOLLOW, mode}));
  const int found = TRY(held());
  if (kind == kLink && !(flags & O_PATH)) return Errno{flags & O_DIRECTORY ? ENOTDIR : ELOOP};
  return own(make_path_call({SYS_openat, {found}, {}, flags & ~O_NOFOLLOW}));
}

}  // namespace cordon::vmm
