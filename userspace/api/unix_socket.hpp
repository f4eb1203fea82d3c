#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/fd.hpp"

namespace cordon::api {

// Throws Error.
Fd connect_to_controller(const std::string& path);

struct SocketSettings {
  std::string path;
  mode_t mode = 0600;
  std::optional<gid_t> group;
};

// A listening socket that never blocks. Its file goes with it.
class SocketFile {
 public:
  // Replaces a socket that nothing listens on. Throws Error.
  explicit SocketFile(const SocketSettings& settings);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

  int fd() const { return socket_.get(); }

 private:
  std::string path_;
  Fd socket_;
};

// Tells systemd, or whatever set NOTIFY_SOCKET, how the service is doing.
void notify_supervisor(std::string_view state);

}  // namespace cordon::api
