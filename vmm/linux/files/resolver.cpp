#include "vmm/linux/files/resolver.hpp"

#include <charconv>

#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/locale_archive.hpp"
#include "vmm/linux/files/private_files.hpp"
#include "vmm/linux/files/private_room.hpp"
#include "vmm/linux/files/standard_input.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/view/path_walk.hpp"

namespace cordon::vmm {
namespace {

Location examine(Thread& thread, std::string guest) {
  Place place = place_of(guest);
  if (place.read_only) synthesise(thread, place.real);
  Location found = Location::examine(std::move(place), std::move(guest));
  // A file that the cell had no room to write is not one that does not exist.
  if (found.is_private && found.read_only && found.missing_because == ENOENT &&
      found.kind == Location::kMissing && is_reserve_spent())
    found.missing_because = ENOSPC;
  return found;
}

// The guest's descriptor behind a link in its own /proc/self/fd, if following the link's text would not reach
// it.
FileRef nameless_descriptor(Thread& thread, const Location& link) {
  if (!link.read_only || parent_of(link.real) != "/proc/" + std::to_string(::getpid()) + "/fd" ||
      link.link_target == kInputFile)
    return nullptr;
  const std::string name = link.name();
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  const Result<FileRef> file = thread.file(GuestFd{number});
  if (!file) return nullptr;
  bool is_removed = false;
  return (*file)->traits.is_private || !place_of(**file, &is_removed) || is_removed ? *file : nullptr;
}

// The search for what one path names, which examines each place that the walk along it comes to.
class Lookup {
 public:
  Lookup(Thread& thread, PathWalk walk, cordon_operation operation, Follow follow)
      : thread_(thread), walk_(std::move(walk)), operation_(operation), follow_(follow) {}

  Result<Location> find(bool ends_in_dot) {
    if (ends_in_dot) follow_ = Follow::kAlways;
    Location found = TRY(walk());
    if (found.kind == Location::kMissing && operation_ == CORDON_OP_READ)
      found = or_locale_archive(std::move(found));
    if (found.real.size() > CORDON_MAX_PATH || found.in_procfs) {
      TRY(require(refusal(operation_, found.real, CORDON_RULE_UNRESOLVED)));
    }
    const bool trailing_slash = ends_in_dot || walk_.has_trailing_slash();
    if (trailing_slash && (found.kind == Location::kOther || found.kind == Location::kLink) &&
        !found.descriptor) {
      found = Location::dead_end(found, found.guest, ENOTDIR);
    }
    found.trailing_slash = trailing_slash;
    found.ends_in_dot = ends_in_dot;
    if (found.kind != Location::kFolder || operation_ != CORDON_OP_STAT) note_dependency(found);
    return found;
  }

 private:
  Location stop(int error) const {
    const std::string guest = walk_.spelled();
    return Location::dead_end(place_of(guest), guest, error);
  }

  static void note_dependency(const Location& location) {
    if (!cell.start.saves_template() || location.is_private || is_within(location.real, "/dev")) return;
    const ProcessLock lock;
    process.dependencies.insert(location.real);
  }

  // Takes the next name or, when no folder on the way is a link, all the names up to a ".." at once.
  Location advance() {
    if (may_leap_ && walk_.can_leap()) {
      Location last = examine(thread_, walk_.spelled());
      // A link that the cell makes on demand may not be there yet.
      if (last.kind != Location::kMissing || (last.missing_because != ELOOP && !last.read_only)) {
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
        Decision passing = decide_file(CORDON_OP_STAT, place_of(walk_.at()), true);
        passing.error = error_for(operation_);
        TRY(require(std::move(passing)));
        walk_.step();
        continue;
      }
      Location found = advance();
      // What /proc shows depends on the thread that looks.
      if (thread_.is_server() && is_within(found.guest, "/proc")) return Errno{kRestart};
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
        found.status.reset();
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
  // The mailbox does not know which thread is asking.
  if (thread.is_server() && path.find("thread-self") != path.npos) return Errno{kRestart};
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
  bool is_removed = false;
  const Place place = TRY(place_of(*folder, &is_removed));
  if (is_removed) return Errno{ENOENT};
  return guest_name(place);
}

}  // namespace cordon::vmm
