// The framing of the socket API and of MCP's stdio: one message a line.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.hpp"
#include "userspace/api/rpc_message.hpp"
#include "userspace/common/worker.hpp"

namespace cordon::api {

struct LineLimits {
  std::size_t message_bytes = 64 << 20;
  // From a message's first byte to its last. A reader that has stopped gets six times this.
  std::optional<std::chrono::milliseconds> patience;
  std::size_t unsent_bytes = 512 << 20;
  // Bytes of unfinished messages, which several streams may count together.
  std::shared_ptr<std::size_t> buffered = std::make_shared<std::size_t>();
  std::size_t most_buffered = 256 << 20;
  Worker* worker = nullptr;  // reads large messages, if the loop has other work
};

// Owns a socket or a pair of pipes, the line that is arriving and those that wait to be sent.
class LineStream {
 public:
  using Step = std::function<void()>;
  // None is called from inside one of the stream's methods, and any may destroy the stream.
  struct Handlers {
    // Reads a line, perhaps on the worker's thread and even once the stream has gone. Returns what to do
    // about it on the loop, and the text lasts until then.
    std::function<Step(std::string_view)> line;
    // A line that begins so is past a limit. The rest of it is skipped.
    std::function<void(std::string_view start, const RpcError&)> refused;
    // The other side will send no more, but may still read.
    std::function<void()> input_ended;
    std::function<void()> closed;
    // These two may be empty. The first gets the last bytes of a refused line.
    std::function<void(std::string_view end)> skipped;
    std::function<void()> output_failed;
  };

  // Without `output`, `input` is a socket and serves both ways.
  LineStream(IoContext& io, Fd input, Fd output, LineLimits limits, Handlers handlers);
  LineStream(const LineStream&) = delete;
  LineStream& operator=(const LineStream&) = delete;
  ~LineStream();

  // Adds the newline.
  void send(std::string message);
  // Reads no more, and closes once everything is sent.
  void close();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace cordon::api
