// cordon hook: a host's pre-tool hook, the command that it rewrites to, and its installation.
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/time.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/api/host_call_json.hpp"
#include "userspace/api/socket_client.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/hook/host.hpp"
#include "userspace/cli/hook/settings.hpp"
#include "userspace/cli/hook/settings_ceiling.hpp"
#include "userspace/cli/hook/shell_text.hpp"
#include "userspace/cli/hook/user_service.hpp"
#include "userspace/cli/options.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::hook {
namespace {

constexpr double kUsualPatience = 20;
constexpr double kLongestPatience = 50;  // seconds, and less than the host's

struct HookOptions : cli::ActionOptions {
  std::string host;
  double patience = kUsualPatience;
  bool managed = false;
  bool print = false;
  // For `hook run`.
  std::vector<std::string> kept;
  bool keeps_folder = false;
  std::string command;
};

void add_words(std::vector<std::string>& words, const char* option, const std::vector<std::string>& values) {
  for (const std::string& value : values) {
    if (!value.empty()) words.insert(words.end(), {option, value});
  }
}

// The host starts a hook wherever the agent is at work.
void make_paths_absolute(HookOptions& options) {
  const auto fix = [](std::string& path) {
    if (!path.empty()) path = std::filesystem::absolute(path).lexically_normal();
  };
  std::ranges::for_each(options.policies, fix);
  std::ranges::for_each(options.ceilings, fix);
  for (std::string* path : {&options.socket, &options.audit_log, &options.workspace}) fix(*path);
}

// The same for all the calls of a conversation, so that they meet in one session.
controller::ActionRequest conversation_request(const HookOptions& options) {
  controller::ActionRequest request = cli::make_request(options);
  std::vector<std::string> kept = options.ceilings;
  kept.insert(kept.end(), options.kept.begin(), options.kept.end());
  kept.insert(kept.end(), {own_program(), options.socket});
  request.ceilings.push_back(settings_ceiling(options.workspace, std::move(kept)));
  request.agent = options.host;
  const std::string terms = fmt::format("{}\n{}\n{}\n{}", options.conversation_id, options.workspace,
                                        options.profile, fmt::join(request.ceilings, "\n"));
  request.session = fmt::format("{}-{:016x}", options.host, std::hash<std::string>()(terms));
  return request;
}

std::string confined_command(const Host& host, const HookOptions& options, const Intent& intent,
                             const std::string& command) {
  std::vector<std::string> words = {own_program(), "hook", "run", options.host};
  add_words(words, "--socket", {options.socket});
  add_words(words, "--profile", {options.profile});
  add_words(words, "--ceiling", options.ceilings);
  add_words(words, "--protect", options.kept);
  add_words(words, "--label", options.labels);
  add_words(words, "--env", options.env);
  add_words(words, "--workspace", {options.workspace});
  add_words(words, "--conversation-id", {options.conversation_id});
  add_words(words, "--tool-call-id", {options.tool_call_id});
  if (intent.keeps_folder) words.emplace_back("--keep-folder");
  words.insert(words.end(), {"--", command});
  return with_outline(shell_words(words), command, host.alias_guard);
}

// A host that tires of waiting makes the call, so the hook has to give up first.
void block_after(double seconds) {
  std::signal(SIGALRM, [](int) {
    constexpr std::string_view kMessage = "cordon: the controller gave no answer in time\n";
    std::ignore = ::write(STDERR_FILENO, kMessage.data(), kMessage.size());
    ::_exit(cli::kExitBlocksCall);
  });
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  ::sigprocmask(SIG_UNBLOCK, &alarm, nullptr);
  const auto micros = static_cast<long>(seconds * 1e6);
  const itimerval timer{.it_value = {micros / 1'000'000, micros % 1'000'000}};
  check(::setitimer(ITIMER_REAL, &timer, nullptr), "set the hook's deadline");
}

void read_conversation(const Host& host, const Event& event, HookOptions& options) {
  options.conversation_id = event.text("session_id");
  if (options.conversation_id.empty()) throw Error("the event's \"session_id\" is empty");
  options.tool_call_id = event.text("tool_use_id", "");
  if (options.tool_call_id.empty()) options.tool_call_id = options.host + "-" + new_id();
  if (options.workspace.empty()) {
    options.workspace = host.project_variable ? path_variable(host.project_variable, event.text("cwd"))
                                              : std::filesystem::current_path().string();
  }
  options.workspace = std::filesystem::weakly_canonical(options.workspace);
}

// Null lets the host go on as it would have.
Json answer_event(const Host& host, const Event& event, HookOptions options) {
  if (event.text("hook_event_name", std::string(host.event_name).c_str()) != host.event_name)
    throw Error(fmt::format("this hook is for the event {}", host.event_name));
  Intent intent = host.read(event);
  if (!intent.command && intent.uses.empty()) return {};
  make_paths_absolute(options);
  read_conversation(host, event, options);
  if (options.socket.empty()) {
    const UserService service(options.policies, std::exchange(options.ceilings, {}), options.audit_log);
    service.start_unless_running();
    options.socket = service.socket();
    options.kept = {service.folder()};
  }
  if (intent.command) {
    // Nobody should be asked to approve a command that cannot run.
    api::call_controller(options.socket, "list_sessions", Json::object());
    return host.rewrite(event, confined_command(host, options, intent, *intent.command));
  }
  options.env.clear();
  const controller::HostCall call{conversation_request(options), event.text("tool_name"),
                                  std::move(intent.uses)};
  const controller::HostVerdict verdict =
      api::parse_verdict(api::call_controller(options.socket, "judge", api::host_call_params(call)));
  using enum controller::HostVerdict::Decision;
  return verdict.decision == kAllow ? Json()
                                    : host.object(verdict.decision == kAsk, "cordon: " + verdict.reason);
}

int answer_host(const Host& host, HookOptions options) {
  block_after(options.patience);
  options.host = host.name;
  const Json answer = answer_event(host, Event(read_all(STDIN_FILENO, "the event")), std::move(options));
  if (!answer.is_null()) write_all(STDOUT_FILENO, dump_json(answer) + '\n', "the answer");
  return 0;
}

int run_confined(const HookOptions& options) {
  if (std::getenv("CODEX_SANDBOX_NETWORK_DISABLED")) {
    throw Error(
        "Codex's sandbox closes the controller's socket; ask the user to set "
        "sandbox_workspace_write.network_access = true");
  }
  controller::ActionRequest request = conversation_request(options);
  request.runtime = &controller::find_language("bash");
  request.code = options.command;
  request.cwd = std::filesystem::current_path();
  request.env["CORDON_SHELL_KEEPS"] = options.keeps_folder ? "folder" : "nothing";
  request.file_content = false;
  const controller::ActionResult result = cli::run_to_end(options, std::move(request), cli::pass_output_on);
  cli::print_notices(result);
  return result.exit_code;
}

int install_hook(HookOptions options) {
  const Host& host = find_host(options.host);
  make_paths_absolute(options);
  policy::load({options.policies, options.ceilings});
  std::vector<std::string> words = {own_program(), "hook", options.host};
  add_words(words, "--policy", options.policies);
  add_words(words, "--ceiling", options.ceilings);
  add_words(words, "--audit-log", {options.audit_log});
  add_words(words, "--socket", {options.socket});
  add_words(words, "--profile", {options.profile});
  add_words(words, "--workspace", {options.workspace});
  add_words(words, "--label", options.labels);
  add_words(words, "--env", options.env);
  if (options.patience != kUsualPatience)
    add_words(words, "--deadline", {fmt::format("{}", options.patience)});

  const std::string path = options.managed ? std::string(host.managed_file)
                                           : fmt::format("{}/{}", host.settings_folder(), host.settings_file);
  const std::string text = with_hook(host, read_settings(path), path, shell_words(words));
  if (options.print) {
    write_all(STDOUT_FILENO, text, "the settings");
    return 0;
  }
  // Every user's host has to read an organisation's settings.
  if (options.managed) ::umask(022);
  replace_file(path, text);
  fmt::print("The hook is in {}.\n{}\n", printable(path), host.advice);
  return 0;
}

void add_session_options(CLI::App& command, HookOptions& options) {
  CLI::Option* socket = command.add_option("--socket", options.socket, "Use this controller, and start none")
                            ->type_name("PATH");
  command.add_option("--profile", options.profile, "One of that controller's profiles")
      ->type_name("NAME")
      ->needs(socket);
  command.add_option("--workspace", options.workspace, "The writable folder; by default, the host's project")
      ->type_name("DIR");
  command.add_option("--label", options.labels, "Hold this label from the start (repeatable)")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command.add_option("--env", options.env, "Set a variable; NAME alone passes the host's on (repeatable)")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  cli::add_policy_options(command, options.policies, options.ceilings);
  command.get_option("--policy")->excludes(socket);
  cli::require_values(command, {"--socket", "--profile", "--workspace", "--label", "--env"});
}

void add_hook_options(CLI::App& command, HookOptions& options) {
  add_session_options(command, options);
  command.add_option("--audit-log", options.audit_log, "The audit log to write")
      ->type_name("FILE")
      ->excludes("--socket");
  command.add_option("--deadline", options.patience, "Block a call that is not judged in this time")
      ->type_name("SECS")
      ->check(CLI::Range(0.001, kLongestPatience))
      ->capture_default_str();
}

}  // namespace
}  // namespace cordon::hook

namespace cordon::cli {

void add_hook_commands(CLI::App& app) {
  const auto options = std::make_shared<hook::HookOptions>();
  CLI::App& group =
      *app.add_subcommand("hook", "Confine a coding agent's commands, and judge its other tools");
  group.require_subcommand(1);

  CLI::App& install = *group.add_subcommand("install", "Add the hook to a host's settings");
  install.add_option("host", options->host, "claude-code, codex or gemini")->type_name("")->required();
  install.add_flag("--managed", options->managed, "Change the organisation's settings, under /etc");
  install.add_flag("--print", options->print, "Print the new settings, and change nothing");
  hook::add_hook_options(install, *options);
  set_body(install, [options] { return hook::install_hook(*options); });

  for (const hook::Host* host : hook::kHosts) {
    CLI::App& answer = *group.add_subcommand(
        std::string(host->name), fmt::format("Answer this host's {} event, on stdin", host->event_name));
    hook::add_hook_options(answer, *options);
    set_body(answer, [host, options] { return hook::answer_host(*host, *options); });
  }

  CLI::App& run =
      *group.add_subcommand("run", "Run a command in its conversation's session; the hook writes this");
  run.add_option("host", options->host, "The host's name")->type_name("")->required();
  run.add_option("command", options->command, "The command, for bash")->type_name("")->required();
  hook::add_session_options(run, *options);
  run.add_option("--conversation-id", options->conversation_id, "The host's id for it")->type_name("ID");
  run.add_option("--tool-call-id", options->tool_call_id, "The host's id for the call")->type_name("ID");
  run.add_option("--protect", options->kept, "Refuse changes here too (repeatable)")
      ->type_name("PATH")
      ->allow_extra_args(false);
  run.add_flag("--keep-folder", options->keeps_folder, "Start where the last such command ended");
  for (const char* name : {"--socket", "--workspace", "--conversation-id"}) run.get_option(name)->required();
  set_body(run, [options] { return hook::run_confined(*options); });
}

bool is_answering_host(std::span<char*> arguments) {
  return arguments.size() > 1 && arguments[1] == std::string_view("hook") &&
         (arguments.size() == 2 ||
          (arguments[2] != std::string_view("install") && arguments[2] != std::string_view("run")));
}

}  // namespace cordon::cli
