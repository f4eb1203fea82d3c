#pragma once

#include <sys/types.h>

#include <compare>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace cordon::controller {

// Whose rights an action has. The kernel vouches for it; no request can claim it.
struct Caller {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;  // sorted

  static const Caller& self();
  // The process at the far end of a Unix socket. Throws Error.
  static Caller peer_of(int socket);

  bool in_group(gid_t group) const;
  auto operator<=>(const Caller&) const = default;
};

// While this lives, the calling thread reaches files only as `caller` could.
class CallerRights {
 public:
  // Throws Error.
  explicit CallerRights(const Caller& caller);
  CallerRights(const CallerRights&) = delete;
  CallerRights& operator=(const CallerRights&) = delete;
  ~CallerRights();

 private:
  bool switched_;
};

struct HostFolder {
  Fd fd;
  std::string path;  // absolute, with no symbolic link
};

// Opens a folder that a request names as its `role`, with the caller's rights. Throws Error.
HostFolder open_folder_as(const Caller& caller, const std::string& path, std::string_view role);

}  // namespace cordon::controller
