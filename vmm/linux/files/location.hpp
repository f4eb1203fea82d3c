#pragma once

#include <sys/stat.h>

#include "vmm/linux/access/path_call.hpp"
#include "vmm/linux/files/places.hpp"

namespace cordon::vmm {

// Where a path led: a last name, in a folder that is pinned by a descriptor.
struct Location : Place {
  enum Kind { kMissing, kFolder, kLink, kOther };

  // Never follows a link.
  Result<Fd> open(int flags, mode_t mode = 0) const;
  // The folder that holds the last name, if the path led that far.
  Result<int> folder() const;
  Result<PinnedName> pinned() const { return PinnedName{TRY(folder()), name}; }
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

}  // namespace cordon::vmm
