#include "userspace/api/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/error.hpp"

namespace cordon::api {
namespace {

struct UnixAddress {
  explicit UnixAddress(const std::string& path) : size(offsetof(sockaddr_un, sun_path) + path.size()) {
    if (path.empty() || path.size() >= sizeof address.sun_path)
      throw Error("a socket's path must have from 1 to 107 bytes, unlike \"" + path + "\"");
    path.copy(address.sun_path, path.size());
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX};
  socklen_t size;
};

Fd new_unix_socket(int type) {
  return Fd(check(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0), "create a socket"));
}

void remove_dead_socket(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) < 0) return;
  if (!S_ISSOCK(status.st_mode)) throw Error("cannot listen on " + path + ": it exists and is not a socket");
  const UnixAddress address(path);
  const Fd probe = new_unix_socket(SOCK_STREAM | SOCK_NONBLOCK);
  if (::connect(probe.get(), address.get(), address.size) == 0 || errno != ECONNREFUSED)
    throw Error("cannot listen on " + path + ": another program is listening there");
  check(::unlink(path.c_str()), "remove the old socket " + path);
}

}  // namespace

Fd connect_to_controller(const std::string& path) {
  const UnixAddress address(path);
  Fd socket = new_unix_socket(SOCK_STREAM);
  const std::string attempt = "reach a controller at " + path;
  if (::connect(socket.get(), address.get(), address.size) < 0)
    throw_errno(attempt,
                errno == EACCES ? "see socket_mode and socket_group" : "start one with `cordon serve`");
  return socket;
}

SocketFile::SocketFile(const SocketSettings& settings)
    : path_(settings.path), socket_(new_unix_socket(SOCK_STREAM | SOCK_NONBLOCK)) {
  const UnixAddress address(path_);
  const std::string attempt = "listen on " + path_;
  remove_dead_socket(path_);
  check(::bind(fd(), address.get(), address.size), attempt);
  // Nobody can connect before listen(), so the permissions are in place in time.
  if (settings.group) check(::lchown(path_.c_str(), -1, *settings.group), "set the socket's group");
  check(::chmod(path_.c_str(), settings.mode), "set the socket's mode");
  check(::listen(fd(), SOMAXCONN), attempt);
}

SocketFile::~SocketFile() { ::unlink(path_.c_str()); }

void notify_supervisor(std::string_view state) {
  const char* name = std::getenv("NOTIFY_SOCKET");
  if (!name || !*name) return;
  UnixAddress address(name);
  if (*name == '@') address.address.sun_path[0] = '\0';
  ::sendto(new_unix_socket(SOCK_DGRAM).get(), state.data(), state.size(), MSG_DONTWAIT, address.get(),
           address.size);
}

}  // namespace cordon::api
