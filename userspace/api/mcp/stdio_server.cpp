#include "userspace/api/mcp/stdio_server.hpp"

#include <utility>

#include <fcntl.h>

#include <boost/asio/io_context.hpp>

#include "userspace/api/line_stream.hpp"

namespace cordon::mcp {
namespace {

constexpr std::size_t kMaxUnreadBytes = 1 << 30;  // a client this far behind has stopped reading
// For requests that are open at the end of the input, as when a shell pipes them in.
constexpr std::chrono::seconds kLastAnswers{2};

// Asio makes a descriptor non-blocking, which the shell that shares it does not expect.
class RestoredFlags {
 public:
  explicit RestoredFlags(int fd) : fd_(fd), flags_(::fcntl(fd, F_GETFL)) {}
  RestoredFlags(const RestoredFlags&) = delete;
  RestoredFlags& operator=(const RestoredFlags&) = delete;
  ~RestoredFlags() { ::fcntl(fd_, F_SETFL, flags_); }

 private:
  int fd_;
  int flags_;
};

// Owns the standard streams, and the server for the one client behind them. It stops the loop when they end.
class StdioServer {
 public:
  StdioServer(IoContext& io, ServerOptions options)
      : io_(io),
        stream_(io, duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO), {.unsent_bytes = kMaxUnreadBytes},
                {.line = [this](std::string_view line) { return [this, line] { take(line); }; },
                 .refused = [this](std::string_view, const api::RpcError& error) { refuse(error); },
                 .input_ended = [this] { end_input(); },
                 .closed = [&io] { io.stop(); },
                 .output_failed = [&io] { io.stop(); }}),
        server_(io, with_notifications(std::move(options))),
        deadline_(io) {}

 private:
  ServerOptions with_notifications(ServerOptions options) {
    options.notify = [this](std::string text) { stream_.send(std::move(text)); };
    return options;
  }

  void take(std::string_view line) {
    Json message;
    try {
      message = parse_json(line, "the message");
    } catch (const Error& error) {
      return refuse({api::RpcCode::kParseError, error.what()});
    }
    const bool is_request = message.contains("method") && message.contains("id");
    if (is_request) ++unanswered_;
    server_.receive(message, [this, is_request](ServerMessage reply) {
      if (reply.text) stream_.send(*std::move(reply.text));
      if (reply.last && is_request) --unanswered_;
      close_if_done();
    });
  }

  void refuse(const api::RpcError& error) { stream_.send(api::error_message("", error)); }

  void end_input() {
    deadline_.set(kLastAnswers, [this] { io_.stop(); });
    close_if_done();
  }

  void close_if_done() {
    if (deadline_.is_set() && unanswered_ == 0) stream_.close();
  }

  IoContext& io_;
  RestoredFlags input_flags_{STDIN_FILENO};
  RestoredFlags output_flags_{STDOUT_FILENO};
  api::LineStream stream_;
  Server server_;
  Alarm deadline_;
  std::size_t unanswered_ = 0;
};

}  // namespace

void serve_stdio(IoContext& io, ServerOptions options) {
  StdioServer server(io, std::move(options));
  io.run();
}

}  // namespace cordon::mcp
