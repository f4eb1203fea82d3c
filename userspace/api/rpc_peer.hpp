#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "userspace/api/line_stream.hpp"

namespace cordon::api {

// One end of a JSON-RPC 2.0 conversation over a Unix socket. Either end may ask. It owns the socket, and the
// calls of its own that await an answer.
class RpcPeer {
 public:
  using Step = LineStream::Step;
  struct Handlers {
    // As LineStream::Handlers::line. What it or its step throws becomes the error response.
    std::function<Step(RpcRequest)> request;
    // The other side will send no more, but still reads. Open calls have failed.
    std::function<void()> input_ended;
    // Never called from inside one of this object's methods. It may destroy the peer.
    std::function<void()> closed;
  };

  RpcPeer(IoContext& io, Fd socket, LineLimits limits, Handlers handlers,
          JsonLimits json = {.bytes = SIZE_MAX});

  void send(std::string message) { stream_.send(std::move(message)); }
  void respond(std::string_view id, std::string_view result) { send(result_message(id, result)); }
  void respond(std::string_view id, const RpcError& error) { send(error_message(id, error)); }
  void notify(std::string_view method, std::string_view params) { send(request_message("", method, params)); }
  // Returns the request's id. Unless the connection closes first, `done` runs once, and never before this
  // returns.
  std::string call(std::string_view method, std::string_view params, std::function<void(RpcResponse)> done);
  void forget_call(const std::string& id) { calls_.erase(id); }
  // Reads no more, and closes once everything is sent.
  void close() { stream_.close(); }

 private:
  static Step read(RpcPeer* peer, std::string_view text, JsonLimits limits,
                   const std::function<Step(RpcRequest)>& handler);
  void serve(const std::string& id, const Step& step);
  void reject(const RpcMalformed& message);
  void take_response(RpcResponse response);
  // False if one of them destroyed the peer.
  bool fail_calls(const RpcError& error = {RpcCode::kSetUpFailed, "the other side closed the connection"});

  std::map<std::string, std::function<void(RpcResponse)>> calls_;
  std::uint64_t last_call_ = 0;
  bool input_ended_ = false;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  Alarm unanswerable_;
  LineStream stream_;
};

}  // namespace cordon::api
