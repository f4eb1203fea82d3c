#pragma once

#include <map>
#include <memory>

#include "userspace/api/rpc_peer.hpp"
#include "userspace/controller/controller.hpp"

namespace cordon::api {

// What one user's connections hold together.
struct UserLoad {
  std::size_t connections = 0;
  std::size_t unfinished_bytes = 0;  // of messages that are still arriving
  std::size_t request_bytes = 0;     // of actions that wait or run
};

// One client of the socket API: its methods, and the actions that it has in flight. They end with it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // `closed` should destroy the connection.
  Connection(controller::IoContext& io, controller::Controller& controller, Fd socket,
             controller::Caller caller, std::shared_ptr<UserLoad> load, RpcLimits limits,
             std::function<void()> closed);
  ~Connection();

  void close_when_idle();

 private:
  struct InFlight {
    std::shared_ptr<controller::RunningAction> action;
    std::string tool_call_id;
    std::size_t bytes = 0;
  };

  void serve(RpcRequest request);
  void start(RpcRequest request);
  controller::ActionEvents events_for(const Json& id, bool stream);
  void settle(const Json& id);
  void feed(const RpcRequest& request);
  Json cancel(const Json& params);
  Json list() const;
  Json describe(const Json& params) const;

  controller::Controller& controller_;
  controller::Caller caller_;
  std::shared_ptr<UserLoad> load_;
  std::map<std::string, InFlight> in_flight_;  // by the request's id, as JSON
  bool closing_ = false;
  RpcPeer peer_;
};

}  // namespace cordon::api
