#include "userspace/cli/options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "userspace/api/socket_client.hpp"
#include "userspace/cli/terminal.hpp"
#include "userspace/controller/controller.hpp"

namespace cordon::cli {
namespace {

std::string absolute_folder(const std::string& path) {
  return path.empty() ? "" : std::filesystem::absolute(path).string();
}

std::unique_ptr<controller::Runner> connect_to_socket(boost::asio::io_context& io,
                                                      const ActionOptions& options) {
  if (!options.policies.empty())
    throw Error(
        "--policy cannot widen a running controller's policy; use --profile, or narrow it with --ceiling");
  if (!options.audit_log.empty())
    throw Error("--audit-log has no effect with --socket: the controller keeps the log");
  return std::make_unique<api::SocketClient>(io, options.socket);
}

// A name alone takes this process's value, which keeps a secret off the command line.
std::pair<std::string, std::string> parse_variable(const std::string& text) {
  if (const std::size_t equals = text.find('='); equals != std::string::npos)
    return {text.substr(0, equals), text.substr(equals + 1)};
  const char* value = std::getenv(text.c_str());
  if (!value) throw Error("--env " + text + ": no such variable is set here; write NAME=VALUE");
  return {text, value};
}

// CLI11 gives `--name=` the next word as its value, even one that sets a ceiling.
std::string swallowed_option(const std::string& value) {
  return value.starts_with("--") ? "it has no value before " + value : "";
}

}  // namespace

void require_values(CLI::App& command, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    command.get_option(name)->check(
        [](const std::string& value) { return value.empty() ? "it is empty" : swallowed_option(value); });
  }
}

void add_policy_options(CLI::App& command, std::vector<std::string>& policies,
                        std::vector<std::string>& ceilings) {
  command.add_option("-p,--policy", policies, "Grant what this policy grants (repeatable)")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_option("--ceiling", ceilings, "Allow no more than this ceiling (repeatable)")
      ->type_name("FILE")
      ->allow_extra_args(false);
}

void add_action_options(CLI::App& command, ActionOptions& options) {
  add_policy_options(command, options.policies, options.ceilings);
  command.add_option("--tool-call-id", options.tool_call_id, "The id that results and records carry")
      ->type_name("ID");
  command.add_option("--agent", options.agent, "The agent's name, for the records")->type_name("NAME");
  command.add_option("--conversation-id", options.conversation_id, "Actions with this id share their labels")
      ->type_name("ID");
  command.add_option("--label", options.labels, "Hold this label from the start (repeatable)")
      ->type_name("NAME")
      ->allow_extra_args(false);
  require_values(command, {"--agent", "--conversation-id", "--label"});
  command.add_option("--input", options.input, "A folder to show, read-only, at /input")->type_name("DIR");
  command.add_option("--output", options.output, "A folder to show, writable, at /output")->type_name("DIR");
  command.add_option("--workspace", options.workspace, "A folder to start in, writable under its own path")
      ->type_name("DIR");
  command.add_option("--cwd", options.cwd, "Where to start, as the action sees it")->type_name("DIR");
  command.add_option("--env", options.env, "Set a variable; NAME alone passes yours on (repeatable)")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  require_values(command, {"--workspace", "--cwd", "--env"});
  command.add_option("-t,--timeout", options.timeout, "End the action after this long")->type_name("SECS");
  command.add_option("--audit-log", options.audit_log, "The audit log to write")->type_name("FILE");
  CLI::Option* socket =
      command.add_option("--socket", options.socket, "Use a running controller")->type_name("PATH");
  command.add_option("--profile", options.profile, "One of that controller's profiles")
      ->type_name("NAME")
      ->needs(socket);
  command.add_option("--session", options.session, "Keep state between actions, under this name")
      ->type_name("NAME");
  command.add_flag("--tty", options.tty, "Make its standard streams a terminal of its own");
  command.add_flag("--json", options.json, "Print only the result, as JSON");
  require_values(command,
                 {"--input", "--output", "--timeout", "--audit-log", "--socket", "--profile", "--session"});
  command.get_option("--tool-call-id")->check(swallowed_option);
}

void add_servers_option(CLI::App& command, ActionOptions& options) {
  command.add_option("--servers", options.servers, "Offer the tools of the servers in this mcpServers JSON")
      ->type_name("FILE");
  require_values(command, {"--servers"});
}

void add_code_options(CLI::App& command, ActionOptions& options) {
  add_servers_option(command, options);
  command.add_option("--language", options.language, "python (the default), bash, javascript or typescript")
      ->type_name("NAME");
  command.add_flag_function(
      "--notebook,!--no-notebook", [&options](std::int64_t count) { options.notebook = count > 0; },
      "Return a final expression's value, display() and figures; on in a session and over MCP");
  require_values(command, {"--language"});
}

controller::ActionRequest make_request(const ActionOptions& options) {
  controller::ActionRequest request;
  request.tool_call_id = options.tool_call_id;
  request.agent = options.agent;
  request.conversation_id = options.conversation_id;
  for (const std::string& name : options.labels) request.labels.push_back({name});
  if (!options.language.empty()) request.runtime = &controller::find_language(options.language);
  request.session = options.session;
  request.notebook = options.notebook;
  request.profile = options.profile;
  request.timeout = options.timeout;
  request.input = absolute_folder(options.input);
  request.output = absolute_folder(options.output);
  request.workspace = absolute_folder(options.workspace);
  request.cwd = options.cwd;
  for (const std::string& text : options.env) {
    auto [name, value] = parse_variable(text);
    request.env[name] = std::move(value);
  }
  if (options.tty) {
    request.tty = terminal_size();
    if (const char* type = std::getenv("TERM"); type && ::isatty(STDOUT_FILENO))
      request.env.emplace("TERM", type);
  }
  if (!options.socket.empty())
    for (const std::string& ceiling : options.ceilings) request.ceilings.push_back(read_file(ceiling));
  return request;
}

std::unique_ptr<controller::Runner> make_runner(boost::asio::io_context& io, const ActionOptions& options,
                                                Use use) {
  if (!options.socket.empty()) return connect_to_socket(io, options);
  if (use == Use::kOneAction && !options.session.empty())
    throw Error(
        "--session needs a controller that outlives this command; start `cordon serve`, and give --socket");
  controller::Settings settings{
      .use = use, .policies = options.policies, .ceilings = options.ceilings, .audit_log = options.audit_log};
  if (use == Use::kOneAction) return std::make_unique<controller::Controller>(io, settings);
  settings.log.sync_interval = std::chrono::seconds(1);
  auto controller = std::make_unique<controller::Controller>(io, settings);
  // If the pool cannot fill, the first action is told why.
  controller->warm_up([](const Expected<>&) {});
  return controller;
}

}  // namespace cordon::cli
