#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <sstream>

#include "userspace/cli/command.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/result.hpp"

namespace cordon::cli {

void set_body(CLI::App& command, std::function<int()> body) {
  command.callback([body = std::move(body)] { std::exit(body()); });
}

namespace {

// If one were closed, the next file that Cordon opens would get its number, and the action's output.
void reserve_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd)
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
}

// A bad policy has a line for each of its errors.
int report_failure(const std::string& message) {
  std::istringstream lines(message);
  for (std::string line; std::getline(lines, line);)
    std::fprintf(stderr, "cordon: %s\n", printable(line).c_str());
  return controller::kExitRefused;
}

int report_hook_failure(const std::string& message) {
  report_failure(message);
  return kExitBlocksCall;
}

// The commands that start for each action do not wait for the others' options to be set up.
void add_commands_for(std::string_view command, CLI::App& app) {
  if (command == "hook") return add_hook_commands(app);
  add_run_commands(app);
  if (command == "run" || command == "exec") return;
  add_service_commands(app);
  add_status_command(app);
  add_session_commands(app);
  add_audit_commands(app);
  add_sink_commands(app);
  add_doctor_command(app);
  add_policy_commands(app);
  add_mcp_command(app);
  add_hook_commands(app);
  add_safe_run_command(app);
  add_manual_commands(app);
}

}  // namespace
}  // namespace cordon::cli

int main(int argc, char** argv) {
  using namespace cordon::cli;
  reserve_standard_descriptors();
  std::signal(SIGPIPE, SIG_IGN);
  const std::string_view command = argc > 1 ? argv[1] : "";
  CLI::App app("Runs each agent action in a fresh KVM guest, under a deny-by-default policy.", "cordon");
  app.set_version_flag("--version", "cordon " CORDON_VERSION);
  app.require_subcommand(1);
  add_commands_for(command, app);

  auto report = command == "safe-run" ? report_safe_run_failure : report_failure;
  if (is_answering_host({argv, static_cast<std::size_t>(argc)})) report = report_hook_failure;
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report(std::string(error.what()) + "; see --help");
  } catch (const std::exception& error) {
    return report(error.what());
  }
}
