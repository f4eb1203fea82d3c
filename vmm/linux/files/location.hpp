#pragma once

#include <sys/stat.h>

#include <optional>

#include "base/path.hpp"
#include "vmm/linux/access/path_call.hpp"
#include "vmm/linux/files/places.hpp"

namespace cordon::vmm {

// Where a path led. The host kernel follows no link to get there, so a call touches the name that was judged.
struct Location : Place {
  enum Kind { kMissing, kFolder, kLink, kOther };

  // Finds what is at a place. A link on the way leaves it missing, with ELOOP.
  static Location examine(Place place, std::string guest);
  // For a path that stopped short of its end.
  static Location dead_end(Place place, std::string guest, int error);

  // Never follows a link.
  Result<Fd> open(int flags, mode_t mode = 0) const;
  // What was found, as an O_PATH descriptor that lives as long as this does.
  Result<int> held() const;
  // The folder that holds the last name. It is the same one every time.
  Result<int> folder() const;
  std::string name() const { return real == "/" ? "." : last_name(real); }
  Result<PinnedName> pinned() const { return PinnedName{TRY(folder()), name()}; }
  FileTraits traits() const { return {.is_private = is_private, .mount = mount}; }

  std::string guest;
  Kind kind = kMissing;
  int missing_because = ENOENT;
  std::optional<struct stat> status;  // unless an LSM hook would have reported the look
  std::string link_target;
  bool in_procfs = false;
  bool trailing_slash = false;
  bool ends_in_dot = false;
  // Set instead of the rest when /proc/self/fd led to something with no name, such as a pipe.
  FileRef descriptor;

  Fd file;
  mutable Fd parent;  // opened when it is first needed
  bool is_dead_end = false;
};

}  // namespace cordon::vmm
