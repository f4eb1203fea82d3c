// cordon serve, and ps and kill, which manage its actions.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "userspace/api/service.hpp"
#include "userspace/api/socket_client.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/manage_options.hpp"
#include "userspace/cli/options.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::cli {
namespace {

struct KillOptions : ManageOptions {
  std::string action_id;
};

int list_actions(const ManageOptions& options) {
  const Json answer = api::call_controller(options.socket, "ps", Json::object());
  if (options.json) {
    fmt::print("{}\n", dump_json(answer));
    return 0;
  }
  constexpr std::string_view kRow = "{:26}  {:7}  {:>8}  {:>6}  {:12}  {:12}  {}\n";
  fmt::print(kRow, "ACTION", "STATE", "AGE", "UID", "PROFILE", "SESSION", "TOOL CALL");
  for (const Json& action : answer.at("actions")) {
    const auto text = [&](const char* key) {
      const std::string value = action.at(key);
      return value.empty() ? "-" : printable(value);
    };
    fmt::print(kRow, text("action_id"), text("state"),
               fmt::format("{:.1f}s", action.at("age_s").get<double>()), action.at("uid").get<unsigned>(),
               text("profile"), text("session"), text("tool_call_id"));
  }
  if (answer.at("sessions").empty()) return 0;
  fmt::print("\n");
  print_sessions(answer["sessions"]);
  return 0;
}

int kill_action(const KillOptions& options) {
  const Json answer = api::call_controller(options.socket, "kill", {{"action_id", options.action_id}});
  const bool killed = answer.at("killed");
  if (options.json) fmt::print("{}\n", dump_json(answer));
  if (!killed)
    fmt::print(stderr, "cordon: you have no action {}; see `cordon ps`\n", printable(options.action_id));
  return killed ? 0 : 1;
}

}  // namespace

void add_service_commands(CLI::App& app) {
  const auto options = std::make_shared<api::ServeOptions>();
  CLI::App& serve = *app.add_subcommand("serve", "Run a controller, with ready cells, behind a socket");
  serve.add_option("--socket", options->socket, "The Unix socket to listen on")->type_name("PATH");
  add_policy_options(serve, options->policies, options->ceilings);
  serve.add_option("--audit-log", options->audit_log, "The audit log to write")->type_name("FILE");
  serve.add_option("--config", options->config, "Profiles, limits and sinks, in TOML")->type_name("FILE");
  serve.add_flag("--exit-with-stdin", options->exit_with_stdin, "Stop when stdin, a pipe, closes");
  serve.add_flag("--on-demand", options->on_demand, "Reload a changed policy, and stop after an idle hour");
  require_values(serve, {"--socket", "--audit-log", "--config"});
  set_body(serve, [options] {
    api::serve(*options);
    return 0;
  });

  const auto manage = std::make_shared<KillOptions>();
  CLI::App& ps = *app.add_subcommand("ps", "List a controller's actions and sessions");
  add_manage_options(ps, *manage);
  set_body(ps, [manage] { return list_actions(*manage); });

  CLI::App& kill = *app.add_subcommand("kill", "End one of a controller's actions or sessions");
  kill.add_option("id", manage->action_id, "Its id")->type_name("")->required();
  add_manage_options(kill, *manage);
  set_body(kill, [manage] { return kill_action(*manage); });
}

}  // namespace cordon::cli
