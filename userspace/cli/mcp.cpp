// cordon mcp: the MCP server on stdin and stdout.
#include <fcntl.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/error.hpp"
#include "userspace/api/mcp/line_pipe.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/mcp/server.hpp"
#include "userspace/api/mcp/toolbox.hpp"
#include "userspace/api/socket_client.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/options.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/loop.hpp"
#include "userspace/policy/policy.hpp"
// Boost 1.74 needs <utility> first.
#include <boost/asio/signal_set.hpp>

namespace cordon::cli {
namespace {

constexpr std::size_t kMaxClientMessageBytes = 64 << 20;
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

class StdioServer {
 public:
  StdioServer(boost::asio::io_context& io, mcp::ServerOptions options)
      : io_(io), server_(io, std::move(options)), deadline_(io) {
    pipe_ = std::make_shared<mcp::LinePipe>(
        io, duplicate(STDIN_FILENO), duplicate(STDOUT_FILENO), kMaxClientMessageBytes,
        mcp::LinePipe::Events{[this](std::string_view line) { take(line); },
                              [this](std::string_view, bool ended) { refuse_long_line(ended); },
                              [this] { end_input(); }, [this] { io_.stop(); }});
    pipe_->start();
  }
  StdioServer(const StdioServer&) = delete;
  StdioServer& operator=(const StdioServer&) = delete;
  ~StdioServer() { pipe_->close(); }

 private:
  void take(std::string_view line) {
    Json message;
    try {
      message = parse_json(line, "the message", {.bytes = kMaxClientMessageBytes});
    } catch (const Error& error) {
      return pipe_->write(dump_json(mcp::error_message({}, mcp::kParseError, error.what())));
    }
    const bool is_request = message.contains("method") && message.contains("id");
    if (is_request) ++unanswered_;
    server_.receive(message, [this, is_request](const Json& reply, bool last) {
      if (!reply.is_null()) pipe_->write(dump_json(reply));
      if (last && is_request) --unanswered_;
      stop_if_done();
    });
  }

  void refuse_long_line(bool ended) {
    const std::string why = "the message is larger than " + std::to_string(kMaxClientMessageBytes) + " bytes";
    if (!ended) pipe_->write(dump_json(mcp::error_message({}, mcp::kInvalidRequest, why)));
  }

  void end_input() {
    deadline_.set(kLastAnswers, [this] { io_.stop(); });
    stop_if_done();
  }

  void stop_if_done() {
    if (deadline_.is_set() && unanswered_ == 0) pipe_->flush([this] { io_.stop(); });
  }

  boost::asio::io_context& io_;
  RestoredFlags input_flags_{STDIN_FILENO};
  RestoredFlags output_flags_{STDOUT_FILENO};
  std::shared_ptr<mcp::LinePipe> pipe_;
  mcp::Server server_;
  Alarm deadline_;
  std::size_t unanswered_ = 0;
};

int serve_mcp(const ActionOptions& options) {
  boost::asio::io_context io(1);
  boost::asio::signal_set signals(io, SIGINT, SIGTERM, SIGHUP);
  signals.async_wait([&](const boost::system::error_code&, int) { io.stop(); });

  mcp::ServerOptions server{.base = make_request(options)};
  if (!options.servers.empty())
    server.toolbox = std::make_shared<mcp::Toolbox>(io, mcp::read_servers_file(options.servers));
  const auto runner = make_runner(io, options, Use::kManyActions);
  server.runner = runner.get();
  server.base.file_content = true;
  if (options.socket.empty())
    server.policy = policy::load({options.policies, options.ceilings});
  else
    server.policy_summary =
        api::call_controller(options.socket, "describe", {{"profile", options.profile}}).at("summary");

  const StdioServer stdio(io, std::move(server));
  io.run();
  return 0;
}

}  // namespace

void add_mcp_command(CLI::App& app) {
  const auto options = std::make_shared<ActionOptions>();
  CLI::App& command = *app.add_subcommand("mcp", "Serve execute_code to an MCP host on stdin and stdout");
  add_action_options(command, *options);
  add_servers_option(command, *options);
  command.remove_option(command.get_option("--json"));
  set_body(command, [options] { return serve_mcp(*options); });
}

}  // namespace cordon::cli
