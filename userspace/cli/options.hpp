// The options that every command that runs actions shares, and the runner that they describe.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "userspace/controller/runner.hpp"
#include "userspace/controller/settings.hpp"

namespace CLI {
class App;
}
namespace boost::asio {
class io_context;
}

namespace cordon::cli {

struct ActionOptions {
  std::vector<std::string> policies;
  std::vector<std::string> ceilings;
  std::string tool_call_id;
  std::string agent;
  std::string conversation_id;
  std::vector<std::string> labels;
  std::string input;
  std::string output;
  std::string workspace;
  std::string cwd;
  std::vector<std::string> env;
  std::optional<double> timeout;
  std::string audit_log;
  std::string socket;
  std::string profile;
  std::string servers;
  std::string session;
  std::string language;
  std::optional<bool> notebook;
  bool tty = false;
  bool json = false;
};

// A shell variable that is not set must not pass for an option that was left out.
void require_values(CLI::App& command, std::initializer_list<const char*> names);
// -p and --ceiling.
void add_policy_options(CLI::App& command, std::vector<std::string>& policies,
                        std::vector<std::string>& ceilings);
void add_action_options(CLI::App& command, ActionOptions& options);
void add_servers_option(CLI::App& command, ActionOptions& options);
// For commands that take code: --servers, --language and --notebook.
void add_code_options(CLI::App& command, ActionOptions& options);

// A request with what `options` say, and no code yet.
controller::ActionRequest make_request(const ActionOptions& options);

using controller::Use;

// A client of --socket, or else a controller in this process, which keeps a pool for many actions.
std::unique_ptr<controller::Runner> make_runner(boost::asio::io_context& io, const ActionOptions& options,
                                                Use use);

// Runs one action to its end, passing on stdin and cancelling it on SIGINT or SIGTERM. With `output`, streams
// to it. Throws Error if the action is refused.
controller::ActionResult run_to_end(const ActionOptions& options, controller::ActionRequest request,
                                    std::function<void(controller::Stream, std::string_view)> output);

// For `output` above: writes to this process's stdout or stderr. Throws Error, and leaves the cause in errno.
void pass_output_on(controller::Stream stream, std::string_view bytes);

// Ends this process as SIGPIPE would, or makes `result` a failure. `error` is an errno.
void note_lost_output(controller::ActionResult& result, int error);

// One line on stderr, as inert text.
void print_notice(const std::string& text);
// Lists on stderr the violations, the unsupported calls and why Cordon ended the action.
void print_notices(const controller::ActionResult& result);

}  // namespace cordon::cli
