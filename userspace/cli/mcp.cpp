// cordon mcp: the MCP server on stdin and stdout.
#include <CLI/CLI.hpp>
#include <csignal>

#include "userspace/api/mcp/stdio_server.hpp"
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
  if (options.socket.empty()) {
    server.policy = policy::load({options.policies, options.ceilings});
  } else {
    const Json described = api::call_controller(options.socket, "describe", {{"profile", options.profile}});
    server.policy_summary = described.at("summary");
    server.python_summary = described.at("python");
  }

  mcp::serve_stdio(io, std::move(server));
  return 0;
}

}  // namespace

void add_mcp_command(CLI::App& app) {
  const auto options = std::make_shared<ActionOptions>();
  CLI::App& command = *app.add_subcommand("mcp", "Serve execute_code to an MCP host on stdin and stdout");
  add_action_options(command, *options);
  add_code_options(command, *options);
  command.remove_option(command.get_option("--json"));
  set_body(command, [options] { return serve_mcp(*options); });
}

}  // namespace cordon::cli
