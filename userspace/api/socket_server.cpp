#include "userspace/api/socket_server.hpp"

#include <sys/socket.h>

#include "userspace/api/connection.hpp"

namespace cordon::api {

SocketServer::SocketServer(IoContext& io, controller::Controller& controller, const SocketSettings& socket,
                           ConnectionSettings settings)
    : io_(io), controller_(controller), settings_(settings), file_(socket), retry_(io) {
  listen();
}

SocketServer::~SocketServer() = default;

void SocketServer::listen() {
  arrivals_.emplace(io_, file_->fd(), Watch::For::kReading, [this] { accept(); });
}

void SocketServer::accept() {
  Fd socket(::accept4(file_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && (errno == EAGAIN || errno == EINTR)) return;
  try {
    check(socket.get(), "accept a connection");
    admit(std::move(socket));
  } catch (const std::exception&) {
    // Descriptors or memory have run out, and trying again at once would only spin.
    arrivals_.reset();
    retry_.set(std::chrono::milliseconds(100), [this] { listen(); });
  }
}

void SocketServer::admit(Fd socket) {
  controller::Caller caller = controller::Caller::peer_of(socket.get());
  std::shared_ptr<UserLoad>& load = users_[caller.uid];
  if (!load) load = std::make_shared<UserLoad>();
  if (load->connections >= settings_.connections_per_user) {
    RpcPeer(io_, std::move(socket), {}, {})
        .respond(kNoId, RpcError(RpcCode::kBusy, "busy: this user has reached the limit of " +
                                                     std::to_string(settings_.connections_per_user) +
                                                     " connections"));
    return;
  }
  const std::uint64_t number = ++last_connection_;
  const LineLimits limits{.message_bytes = settings_.request_bytes, .patience = settings_.request_timeout};
  connections_[number] =
      std::make_shared<SocketConnection>(io_, controller_, std::move(socket), std::move(caller), load, limits,
                                         [this, number] { forget(number); });
}

void SocketServer::forget(std::uint64_t connection) {
  connections_.erase(connection);
  if (done_ && connections_.empty()) std::exchange(done_, {})();
}

void SocketServer::shut_down(std::function<void()> done) {
  retry_.cancel();
  arrivals_.reset();
  file_.reset();
  if (connections_.empty()) return done();
  done_ = std::move(done);
  for (const auto& [number, connection] : connections_) connection->close_when_idle();
}

}  // namespace cordon::api
