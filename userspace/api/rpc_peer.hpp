#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/fd.hpp"
#include "userspace/api/rpc_message.hpp"
#include "userspace/common/worker.hpp"

namespace cordon::api {

struct RpcLimits {
  std::size_t message_bytes = 64 << 20;
  std::size_t depth = 128;
  // From a message's first byte to its last. A reader that has stopped gets six times this.
  std::chrono::milliseconds patience{10'000};
  std::size_t unsent_bytes = 512 << 20;
  // Bytes of unfinished messages, which several connections may count together.
  std::shared_ptr<std::size_t> buffered = std::make_shared<std::size_t>();
  std::size_t most_buffered = 256 << 20;
  Worker* worker = nullptr;  // for large messages, if the loop has other work
};

// One end of a JSON-RPC 2.0 conversation over a Unix socket, one message a line. Either end may ask.
class RpcPeer {
 public:
  using Step = std::function<void()>;
  struct Handlers {
    // Reads a request, perhaps on the worker's thread, and returns what to do about it on the loop. The
    // request's text lasts until then. What either throws becomes the error response.
    std::function<Step(RpcRequest)> request;
    // The other side will send no more, but still reads. Open calls have failed.
    std::function<void()> input_ended;
    // Never called from inside one of this object's methods. It may destroy the peer.
    std::function<void()> closed;
  };

  RpcPeer(IoContext& io, Fd socket, RpcLimits limits, Handlers handlers);
  RpcPeer(const RpcPeer&) = delete;
  RpcPeer& operator=(const RpcPeer&) = delete;
  ~RpcPeer();

  void send(std::string line);
  void respond(std::string_view id, std::string_view result);
  void respond(std::string_view id, const RpcError& error) { send(error_line(id, error)); }
  void notify(std::string_view method, std::string_view params) { send(request_line("", method, params)); }
  // Returns the request's id. Unless the connection closes first, `done` runs once, and never before this
  // returns.
  std::string call(std::string_view method, std::string_view params, std::function<void(RpcResponse)> done);
  void forget_call(const std::string& id);
  // Reads no more, and closes once everything is sent.
  void close();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace cordon::api
