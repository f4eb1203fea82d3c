// cordon run and cordon exec.
#include <CLI/CLI.hpp>
#include <filesystem>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/kept_files.hpp"
#include "userspace/cli/options.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/search_path.hpp"

namespace cordon::cli {
namespace {

struct RunArguments {
  ActionOptions options;
  std::string code;
  std::string first_word;
};

// The file or program, and its arguments. A list option would not do: CLI11 splits an argument such as
// "[a,b]".
std::vector<std::string> command_line(const CLI::App& command, const std::string& positional,
                                      const RunArguments& arguments) {
  std::vector<std::string> words = command.remaining();
  if (!words.empty() && words[0] == "--") {
    words.erase(words.begin());
  } else if (!words.empty() && words[0].starts_with('-')) {
    throw Error("unknown option " + words[0] +
                "; to pass it to the action, put -- before the file or program");
  }
  if (command.count(positional)) words.insert(words.begin(), arguments.first_word);
  return words;
}

std::string json_line(const controller::ActionResult& result) {
  std::string line;
  controller::append_json(line, result);
  return line += '\n';
}

std::string plain_results(const controller::ActionResult& result) {
  std::string text;
  if (!result.results) return text;
  for (const std::string& bundle : *result.results)
    text += parse_json(bundle, "a result", kTrustedJson).value("text/plain", "") + '\n';
  return text;
}

int run_and_report(const ActionOptions& options, controller::ActionRequest request) {
  const bool keeps_files = !options.json && ask_for_private_files(request);
  controller::ActionResult result =
      run_to_end(options, std::move(request), options.json ? nullptr : pass_output_on);
  if (keeps_files) keep_private_files(result);
  try {
    pass_output_on(controller::Stream::kOut, options.json ? json_line(result) : plain_results(result));
    if (options.json) return result.exit_code;
  } catch (const Error&) {
    // Passing this on would mean exit code 125, which says that nothing ran.
    note_lost_output(result, errno);
  }
  print_notices(result);
  return result.exit_code;
}

int run_code(const CLI::App& command, const RunArguments& arguments) {
  controller::ActionRequest request = make_request(arguments.options);
  request.argv = command_line(command, "file", arguments);
  if (command.count("-c")) {
    request.code = arguments.code;
    request.argv.insert(request.argv.begin(), "-c");
  } else if (request.argv.empty()) {
    throw Error("give the code with -c CODE, as a FILE, or on stdin with -");
  } else if (request.argv[0] == "-") {
    request.code = read_all(STDIN_FILENO, "stdin");
  } else {
    request.filename = request.argv[0];
    request.code = read_file(request.filename);
  }
  // Python would only complain of null bytes.
  if (request.code.starts_with("\xff\xfe") || request.code.starts_with("\xfe\xff"))
    throw Error("the code is UTF-16; save it as UTF-8");
  return run_and_report(arguments.options, std::move(request));
}

// The action starts elsewhere and has a PATH of its own, so the program is found here, as a shell would.
// A request that says where to start, or where to search, leaves that to the controller.
std::string locate_program(const controller::ActionRequest& request) {
  const std::string& name = request.argv[0];
  if (name.find('/') != std::string::npos)
    return request.workspace.empty() && request.cwd.empty() && request.session.empty()
               ? std::filesystem::absolute(name).string()
               : name;
  if (request.env.contains("PATH")) return name;
  const char* path = std::getenv("PATH");
  return search_path(path ? path : "", name).value_or(name);
}

int run_program(const CLI::App& command, const RunArguments& arguments) {
  controller::ActionRequest request = make_request(arguments.options);
  request.runtime = &controller::kProgramRuntime;
  request.argv = command_line(command, "program", arguments);
  request.argv[0] = locate_program(request);
  return run_and_report(arguments.options, std::move(request));
}

}  // namespace

void add_run_commands(CLI::App& app) {
  const auto arguments = std::make_shared<RunArguments>();

  CLI::App& run = *app.add_subcommand("run", "Run code, which is Python unless you say otherwise");
  add_action_options(run, arguments->options);
  add_code_options(run, arguments->options);
  run.add_option("-c", arguments->code, "The code to run")->type_name("CODE");
  run.add_option("file", arguments->first_word, "The file to run, or - for stdin, then its arguments")
      ->type_name("");
  run.prefix_command();
  set_body(run, [&run, arguments] { return run_code(run, *arguments); });

  CLI::App& exec = *app.add_subcommand("exec", "Run one Linux program; naming it grants its execution");
  add_action_options(exec, arguments->options);
  add_servers_option(exec, arguments->options);
  exec.add_option("program", arguments->first_word, "The program and its arguments")
      ->type_name("")
      ->required();
  exec.prefix_command();
  set_body(exec, [&exec, arguments] { return run_program(exec, *arguments); });
}

}  // namespace cordon::cli
