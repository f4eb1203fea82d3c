// Path resolution. The cell follows every link itself, in the guest's view of the files, and leaves the host
// kernel only a last name in a pinned folder: what the policy judged is then what the call touches.
#pragma once

#include <sys/stat.h>

#include "bpf/operation.h"
#include "vmm/linux/files/places.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

// What to do with a symbolic link as the last name.
enum class Follow { kAlways, kIfTrailingSlash, kNever };

struct Location : Place {
  enum Kind { kMissing, kFolder, kLink, kOther };

  // Never follows a link.
  Result<Fd> open(int flags, mode_t mode = 0) const;
  // The folder that holds the last name, if the path led that far.
  Result<int> folder() const;
  FileTraits traits() const { return {.is_private = is_private, .mount = mount}; }

  std::string guest;
  Kind kind = kMissing;
  int missing_because = ENOENT;
  Fd parent;
  std::string name;
  std::string link_target;
  bool in_procfs = false;
  bool trailing_slash = false;
  bool ends_in_dot = false;
  // Set instead of the rest when /proc/self/fd led to something with no name, such as a pipe.
  FileRef descriptor;
};

// Fails only for reasons that tell nothing of files the policy hides. A path that leads nowhere still has a
// Location, so that the caller can ask the policy before it admits to that.
Result<Location> resolve(Thread& thread, GuestFd folder, const std::string& path, cordon_operation operation,
                         Follow follow);
Result<Location> resolve(Thread& thread, GuestFd folder, GuestBytes path, cordon_operation operation,
                         Follow follow);

inline Follow follow_unless(bool no_follow) { return no_follow ? Follow::kIfTrailingSlash : Follow::kAlways; }

Result<std::string> working_directory(Thread& thread);

}  // namespace cordon::vmm
