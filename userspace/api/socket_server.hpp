#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "userspace/api/unix_socket.hpp"
#include "userspace/controller/controller.hpp"

namespace cordon::api {

class SocketConnection;
struct UserLoad;

struct ConnectionSettings {
  std::size_t request_bytes = 64 << 20;
  std::chrono::milliseconds request_timeout{10'000};
  std::size_t connections_per_user = 1024;
};

// Accepts clients of the socket API, each with the identity that the kernel gives for it.
class SocketServer {
 public:
  // Throws Error.
  SocketServer(IoContext& io, controller::Controller& controller, const SocketSettings& socket,
               ConnectionSettings settings);
  ~SocketServer();

  // For later connections.
  void reconfigure(ConnectionSettings settings) { settings_ = settings; }
  // Removes the socket, closes each connection once its answers are sent, and then calls back.
  void shut_down(std::function<void()> done);

 private:
  void listen();
  void accept();
  void admit(Fd socket);
  void forget(std::uint64_t connection);

  IoContext& io_;
  controller::Controller& controller_;
  ConnectionSettings settings_;
  std::optional<SocketFile> file_;
  std::map<uid_t, std::shared_ptr<UserLoad>> users_;
  std::map<std::uint64_t, std::shared_ptr<SocketConnection>> connections_;
  std::uint64_t last_connection_ = 0;
  std::function<void()> done_;
  std::optional<Watch> arrivals_;
  Alarm retry_;
};

}  // namespace cordon::api
