#pragma once

#include <map>
#include <memory>
#include <stop_token>

#include "userspace/api/model_text.hpp"
#include "userspace/api/request_json.hpp"
#include "userspace/api/rpc_peer.hpp"
#include "userspace/controller/controller.hpp"

namespace cordon::api {

// What one user's connections hold together.
struct UserLoad {
  std::size_t connections = 0;
  std::size_t unfinished_bytes = 0;  // of messages that are still arriving
  std::size_t request_bytes = 0;     // of actions and judgements that wait or run
  std::size_t judgements = 0;
};

// One client of the socket API: its methods, and the actions that it has in flight. They end with it.
class SocketConnection : public std::enable_shared_from_this<SocketConnection> {
 public:
  // `closed` should destroy the connection.
  SocketConnection(IoContext& io, controller::Controller& controller, Fd socket, controller::Caller caller,
                   std::shared_ptr<UserLoad> load, LineLimits limits, std::function<void()> closed);
  ~SocketConnection();

  void close_when_idle();

 private:
  // Appends the JSON that answers a request. It may run on the worker's thread, and may throw Error.
  using Encode = std::function<void(std::string&, controller::ActionResult&)>;

  struct InFlight {
    std::shared_ptr<controller::RunningAction> action;
    std::string tool_call_id;
    std::size_t bytes = 0;
    Encode encode;
    std::shared_ptr<Narrator> narrator;  // may be null
  };

  // These may run on the worker's thread, so they touch no member. What they return runs on the loop.
  RpcPeer::Step read(RpcRequest request);
  RpcPeer::Step read_action(RpcRequest request);
  RpcPeer::Step read_host_call(RpcRequest request);
  RpcPeer::Step read_input(const RpcRequest& request);
  RpcPeer::Step read_resize(const RpcRequest& request);
  RpcPeer::Step read_cancel(const RpcRequest& request);
  RpcPeer::Step answer_with(const std::string& id, std::function<Json()> result);
  RpcPeer::Step answer_from_policy(const std::string& id, const std::string& profile,
                                   std::function<Json(const policy::Policy&)> result);

  // Throws RpcError.
  void require_room() const;
  void judge(const std::string& id, controller::HostCall call, std::size_t bytes);
  void start(const std::string& id, WireRequest wire, std::size_t bytes, Encode encode);
  controller::ActionEvents events_for(const std::string& id, bool stream);
  void send_result(const std::string& id, controller::ActionResult result);
  void settle(const std::string& id, std::string message);
  void settle_question(const std::string& id, Expected<Json> result);
  bool cancel(const std::string& label_name, const std::string& label);
  Json list() const;

  controller::Controller& controller_;
  controller::Caller caller_;
  Worker& worker_;
  std::shared_ptr<UserLoad> load_;
  std::map<std::string, InFlight> in_flight_;  // by the request's id, as JSON
  std::size_t questions_ = 0;                  // judgements and descriptions in flight
  std::stop_source gone_;                      // ends the judgements
  bool closing_ = false;
  RpcPeer peer_;
};

}  // namespace cordon::api
