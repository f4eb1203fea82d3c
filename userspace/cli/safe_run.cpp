// cordon safe-run: the command line, output and exit codes of the run_python_safely.py agent skill.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/kept_files.hpp"
#include "userspace/cli/options.hpp"
#include "userspace/common/text.hpp"

namespace cordon::cli {
namespace {

constexpr int kSafeRunBlocked = 1;
constexpr int kSafeRunTimeout = 3;

struct SafeRunArguments {
  ActionOptions options;
  std::optional<std::string> code;
  std::optional<std::string> file;
};

std::string blocked_report(const controller::ActionResult& result) {
  std::string report = "[BLOCKED] Code execution blocked due to safety concerns:\n";
  std::set<std::pair<std::string, std::string>> listed;
  for (const Violation& finding : result.violations) {
    if (finding.kind != "screen" || !listed.emplace(finding.operation, finding.target).second) continue;
    std::string category = finding.operation;
    category[0] = static_cast<char>(std::toupper(category[0]));
    report += printable(fmt::format("  - {}: {} ({})", category, finding.target, finding.reason)) + "\n";
  }
  return report + "\nIf this code is safe, ask the user for permission to run directly.\n";
}

int run_screened(const SafeRunArguments& arguments) {
  if (arguments.code.has_value() == arguments.file.has_value()) throw Error("give either -c CODE or -f FILE");
  controller::ActionRequest request = make_request(arguments.options);
  request.code = arguments.code ? *arguments.code : read_file(*arguments.file);
  request.filename = arguments.file.value_or("");
  request.argv = {arguments.file.value_or("-c")};
  request.working_directory = std::filesystem::current_path();
  request.screen = true;
  const bool keeps_files = ask_for_private_files(request);

  // Blocked code prints nothing, so the first output shows that the code passed.
  bool announced = false;
  const auto announce = [&] {
    if (!std::exchange(announced, true)) pass_output_on(controller::Stream::kOut, "[EXECUTED]\n");
  };
  controller::ActionResult result = run_to_end(arguments.options, std::move(request),
                                               [&](controller::Stream stream, std::string_view bytes) {
                                                 announce();
                                                 pass_output_on(stream, bytes);
                                               });
  if (result.status == controller::Status::kBlocked) {
    pass_output_on(controller::Stream::kOut, blocked_report(result));
    return kSafeRunBlocked;
  }
  announce();
  if (keeps_files) keep_private_files(result);
  const bool timed_out = result.status == controller::Status::kTimeout;
  if (timed_out) fmt::print(stderr, "[TIMEOUT] {}\n", std::exchange(result.reason, {}));
  print_notices(result);
  return timed_out ? kSafeRunTimeout : result.exit_code;
}

}  // namespace

int report_safe_run_failure(const std::string& message) {
  fmt::print(stderr, "[ERROR] {}\n", printable(message));
  return 2;
}

void add_safe_run_command(CLI::App& app) {
  const auto arguments = std::make_shared<SafeRunArguments>();
  CLI::App& command =
      *app.add_subcommand("safe-run", "Screen Python code, then run it in this folder, read-only");
  command.add_option("-c,--code", arguments->code, "The code to run")->type_name("CODE");
  command.add_option("-f,--file", arguments->file, "The file to run")->type_name("FILE");
  add_action_options(command, arguments->options);
  command.remove_option(command.get_option("--json"));
  set_body(command, [arguments] { return run_screened(*arguments); });
}

}  // namespace cordon::cli
