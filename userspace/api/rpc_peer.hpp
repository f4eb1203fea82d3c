#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/common/json.hpp"
#include "userspace/controller/loop.hpp"

namespace cordon::api {

enum class RpcCode {
  kParseError = -32700,
  kInvalidRequest = -32600,
  kUnknownMethod = -32601,
  kInvalidParams = -32602,
  kSetUpFailed = -32000,
  kBusy = -32001,
};

class RpcError : public Error {
 public:
  RpcError(RpcCode code, const std::string& message) : Error(message), code_(code) {}
  RpcCode code() const { return code_; }

 private:
  RpcCode code_;
};

struct RpcRequest {
  std::optional<Json> id;  // absent in a notification
  std::string method;
  Json params;            // an object
  std::string_view text;  // the whole message, valid during the call
};

struct RpcResponse {
  std::optional<RpcError> error;
  Json result;
  std::string_view text;  // the whole message, valid during the call
};

struct RpcLimits {
  std::size_t message_bytes = 64 << 20;
  std::size_t depth = 128;
  // From a message's first byte to its last. The other side has six times this to take some of what waits for
  // it.
  std::chrono::milliseconds patience{10'000};
  std::size_t unsent_bytes = 512 << 20;
  // Bytes of unfinished messages, which several connections may count together.
  std::shared_ptr<std::size_t> buffered = std::make_shared<std::size_t>();
  std::size_t most_buffered = 256 << 20;
};

// One end of a JSON-RPC 2.0 conversation over a Unix socket, one message a line. Either end may ask.
class RpcPeer {
 public:
  struct Handlers {
    // What it throws becomes the error response.
    std::function<void(RpcRequest)> request;
    // The other side will send no more, but still reads. Open calls have failed.
    std::function<void()> input_ended;
    // Never called from inside one of this object's methods. It may destroy the peer.
    std::function<void()> closed;
  };

  RpcPeer(controller::IoContext& io, Fd socket, RpcLimits limits, Handlers handlers);
  RpcPeer(const RpcPeer&) = delete;
  RpcPeer& operator=(const RpcPeer&) = delete;
  ~RpcPeer();

  // `result` and `params` are JSON text on one line, so that a value can pass through untouched.
  void respond(const Json& id, std::string_view result);
  void respond(const Json& id, const RpcError& error);
  void notify(std::string_view method, std::string_view params);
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
