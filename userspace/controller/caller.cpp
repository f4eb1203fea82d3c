#include "userspace/controller/caller.hpp"

#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"

namespace cordon::controller {
namespace {

bool set_file_identity(const Caller& caller) {
  // glibc's setgroups would change every thread.
  if (::syscall(SYS_setgroups, caller.groups.size(), caller.groups.data()) < 0) return false;
  ::setfsgid(caller.gid);
  ::setfsuid(caller.uid);
  // These calls report no failure, but an invalid id makes them return the current one.
  return static_cast<gid_t>(::setfsgid(-1)) == caller.gid && static_cast<uid_t>(::setfsuid(-1)) == caller.uid;
}

}  // namespace

const Caller& Caller::self() {
  static const Caller self = [] {
    Caller caller{::geteuid(), ::getegid()};
    caller.groups.resize(check(::getgroups(0, nullptr), "count this process's groups"));
    check(::getgroups(caller.groups.size(), caller.groups.data()), "list this process's groups");
    std::ranges::sort(caller.groups);
    return caller;
  }();
  return self;
}

Caller Caller::peer_of(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  check(::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size), "identify the caller");
  Caller caller{credentials.uid, credentials.gid};
  size = 0;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size) < 0 && errno != ERANGE)
    throw_errno("count the caller's groups");
  caller.groups.resize(size / sizeof(gid_t));
  check(::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, caller.groups.data(), &size),
        "list the caller's groups");
  std::ranges::sort(caller.groups);
  return caller;
}

bool Caller::in_group(gid_t group) const { return group == gid || std::ranges::binary_search(groups, group); }

CallerRights::CallerRights(const Caller& caller) : switched_(caller != Caller::self()) {
  if (!switched_ || set_file_identity(caller)) return;
  set_file_identity(Caller::self());
  throw Error("cannot take the rights of uid " + std::to_string(caller.uid) +
              "; the controller needs CAP_SETUID and CAP_SETGID");
}

CallerRights::~CallerRights() {
  if (switched_ && !set_file_identity(Caller::self())) std::abort();
}

HostFolder open_folder_as(const Caller& caller, const std::string& path, std::string_view role) {
  const std::string attempt = "open the " + std::string(role) + " folder " + path;
  if (!path.starts_with('/')) throw Error("cannot " + attempt + ": the path must be absolute");
  HostFolder folder;
  {
    const CallerRights rights(caller);
    // realpath() follows /proc's links by their text, so they cannot lead to the controller's open files.
    std::error_code error;
    folder.path = std::filesystem::canonical(path, error);
    if (error) throw Error("cannot " + attempt + ": " + error.message());
    folder.fd.reset(check(::open(folder.path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), attempt));
  }
  if (std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(folder.fd.get())) != folder.path)
    throw Error("cannot " + attempt + ": it moved meanwhile");
  return folder;
}

}  // namespace cordon::controller
