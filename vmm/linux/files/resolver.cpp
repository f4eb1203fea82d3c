#include "vmm/linux/files/resolver.hpp"

#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/vfs.h>

#include <charconv>

#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/private_files.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/view/path_walk.hpp"

namespace cordon::vmm {
namespace {

Result<Fd> open_folder_without_links(const Place& place, const std::string& folder) {
  const open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
  const std::string path = place.is_private ? "." + folder : folder;
  return own(host_call(SYS_openat2, cell.private_root.get(), path.c_str(), &how, sizeof how));
}

// The host's /proc, mounted somewhere that the policy grants, would show the cell and its neighbours.
bool is_procfs(const Fd& folder) {
  struct statfs system {};
  return ::fstatfs(folder.get(), &system) < 0 || system.f_type == PROC_SUPER_MAGIC;
}

// Finds what is at a normal guest path whose folders are no links.
Location examine(Thread& thread, const std::string& guest) {
  Location found{place_of(guest)};
  found.guest = guest;
  if (found.read_only) synthesise(thread, found.real);
  const std::size_t slash = found.real.rfind('/');
  found.name = found.real == "/" ? "." : found.real.substr(slash + 1);
  Result<Fd> parent = open_folder_without_links(found, found.real.substr(0, slash + 1));
  if (!parent) {
    found.missing_because = parent.error();
    return found;
  }
  found.parent = std::move(*parent);

  // Neither call reaches an LSM hook that would report it, as a stat would.
  const Result<Fd> folder = found.open(O_PATH | O_DIRECTORY);
  found.in_procfs = !found.is_private && is_procfs(folder ? *folder : found.parent);
  if (folder) {
    found.kind = Location::kFolder;
  } else if (folder.error() != ENOTDIR) {
    found.missing_because = folder.error();
  } else if (Result<std::string> target = read_link(found.parent.get(), found.name)) {
    found.kind = Location::kLink;
    found.link_target = std::move(*target);
  } else {
    found.kind = Location::kOther;
  }
  return found;
}

// The guest's descriptor behind a link in its own /proc/self/fd, if following the link's text would not reach
// it.
FileRef nameless_descriptor(Thread& thread, const Location& link) {
  if (!link.is_private || link.real != "/proc/" + std::to_string(::getpid()) + "/fd/" + link.name)
    return nullptr;
  int number = -1;
  std::from_chars(link.name.data(), link.name.data() + link.name.size(), number);
  const Result<FileRef> file = thread.file(GuestFd{number});
  return file && ((*file)->traits.is_private || !link.link_target.starts_with('/')) ? *file : nullptr;
}

// The search for what one path names, which examines each place that the walk along it comes to.
class Lookup {
 public:
  Lookup(Thread& thread, PathWalk walk, cordon_operation operation, Follow follow)
      : thread_(thread), walk_(std::move(walk)), operation_(operation), follow_(follow) {}

  Result<Location> find(bool ends_in_dot) {
    if (ends_in_dot) follow_ = Follow::kAlways;
    Location found = TRY(walk());
    if (found.real.size() > CORDON_MAX_PATH || found.in_procfs) {
      TRY(require(refusal(operation_, found.real, CORDON_RULE_UNRESOLVED)));
    }
    const bool trailing_slash = ends_in_dot || walk_.has_trailing_slash();
    if (trailing_slash && (found.kind == Location::kOther || found.kind == Location::kLink) &&
        !found.descriptor) {
      found = dead_end(std::move(found), ENOTDIR);
    }
    found.trailing_slash = trailing_slash;
    found.ends_in_dot = ends_in_dot;
    if (found.kind != Location::kFolder || operation_ != CORDON_OP_STAT) note_dependency(found);
    return found;
  }

 private:
  static Location dead_end(Location location, int error) {
    location.kind = Location::kMissing;
    location.missing_because = error;
    location.parent.reset();
    return location;
  }

  Location stop(int error) const {
    const std::string guest = walk_.spelled();
    return dead_end({place_of(guest), guest}, error);
  }

  static void note_dependency(const Location& location) {
    if (!cell.start.saves_template() || location.is_private || is_within(location.real, "/dev")) return;
    const ProcessLock lock;
    process.dependencies.insert(location.real);
  }

  // Takes the next name or, when no folder on the way is a link, all the names at once.
  Location advance() {
    if (may_leap_ && walk_.can_leap()) {
      Location last = examine(thread_, walk_.spelled());
      if (last.parent) {
        walk_.leap();
        return last;
      }
      may_leap_ = false;
    }
    walk_.step();
    return examine(thread_, walk_.at());
  }

  Result<Location> walk() {
    for (;;) {
      if (walk_.next_is_parent()) {
        // Coming back out of a hidden folder would show that it exists.
        TRY(require(decide_file(CORDON_OP_STAT, place_of(walk_.at()), true)));
        walk_.step();
        continue;
      }
      Location found = advance();
      const bool is_last = walk_.is_at_end();
      const bool follows =
          follow_ == Follow::kAlways || (follow_ == Follow::kIfTrailingSlash && walk_.has_trailing_slash());
      if (found.kind != Location::kLink || (is_last && !follows)) {
        if (is_last) return found;
        if (found.kind == Location::kFolder) continue;
        return stop(found.kind == Location::kMissing ? found.missing_because : ENOTDIR);
      }
      if (FileRef file = is_last ? nameless_descriptor(thread_, found) : nullptr) {
        if (const Result<Place> place = place_of(*file)) static_cast<Place&>(found) = *place;
        found.kind = Location::kOther;
        found.descriptor = std::move(file);
        return found;
      }
      TRY(require(decide_name(operation_, place_of(walk_.spelled()))));
      note_dependency(found);
      if (!walk_.follow(found.link_target)) return stop(ELOOP);
      may_leap_ = true;
    }
  }

  Thread& thread_;
  PathWalk walk_;
  const cordon_operation operation_;
  Follow follow_;
  bool may_leap_ = true;
};

Result<std::string> folder_name(Thread& thread, GuestFd folder) {
  if (folder == GuestFd::kWorkingDirectory) return working_directory(thread);
  return guest_name(TRY(place_of(*TRY(thread.file(folder)))));
}

}  // namespace

Result<Location> resolve(Thread& thread, GuestFd folder, const std::string& path, cordon_operation operation,
                         Follow follow) {
  if (path.empty()) return Errno{ENOENT};
  if (!cell.started) return Errno{EACCES};
  std::string start = path.starts_with('/') ? "/" : TRY(folder_name(thread, folder));
  const std::string_view last = std::string_view(path).substr(0, path.find_last_not_of('/') + 1);
  const bool ends_in_dot = last == "." || last == ".." || last.ends_with("/.") || last.ends_with("/..");
  return Lookup(thread, PathWalk(std::move(start), path), operation, follow).find(ends_in_dot);
}

Result<Location> resolve(Thread& thread, GuestFd folder, GuestBytes path, cordon_operation operation,
                         Follow follow) {
  return resolve(thread, folder, TRY(read_string(path)), operation, follow);
}

Result<std::string> working_directory(Thread& thread) {
  const FileRef folder = (ProcessLock(), thread.state().working_directory);
  if (!folder) return cell.start.working_directory;
  struct stat status {};
  TRY(host_call(SYS_fstat, folder->fd(), &status));
  if (status.st_nlink == 0) return Errno{ENOENT};
  return guest_name(TRY(place_of(*folder)));
}

}  // namespace cordon::vmm
