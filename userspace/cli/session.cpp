// cordon session: list and close a controller's sessions, and move files in and out of them.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>

#include "base/fd.hpp"
#include "userspace/api/file_transfer.hpp"
#include "userspace/api/request_json.hpp"
#include "userspace/api/socket_client.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/manage_options.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::cli {
namespace {

struct SessionArguments : ManageOptions {
  std::string name;
  std::string from;
  std::string to;
};

int list_sessions(const SessionArguments& arguments) {
  const Json answer = api::call_controller(arguments.socket, "list_sessions", Json::object());
  arguments.json ? fmt::print("{}\n", dump_json(answer)) : print_sessions(answer.at("sessions"));
  return 0;
}

int close_session(const SessionArguments& arguments) {
  const Json answer = api::call_controller(arguments.socket, "close_session", {{"session", arguments.name}});
  const bool closed = answer.at("closed");
  if (arguments.json) fmt::print("{}\n", dump_json(answer));
  if (!closed)
    fmt::print(stderr, "cordon: you have no session {}; see `cordon session list`\n",
               printable(arguments.name));
  return closed ? 0 : 1;
}

// As with cp, a file keeps its name if it is given none, or only a folder.
std::string destination(const SessionArguments& arguments, bool is_folder) {
  if (!arguments.to.empty() && !is_folder) return arguments.to;
  if (arguments.from == "-") throw Error("give the file a name");
  return std::filesystem::path(arguments.to) / std::filesystem::path(arguments.from).filename();
}

Json transfer_params(const SessionArguments& arguments, const std::string& path, std::uint64_t offset) {
  return {{"session", arguments.name}, {"path", api::bytes_param(path)}, {"offset", offset}};
}

// Shorter than a whole part only at the end of the file.
std::string read_part(int file, const std::string& name) {
  std::string part(api::kFilePartBytes, '\0');
  std::size_t filled = 0;
  while (const ssize_t count = check(
             TEMP_FAILURE_RETRY(::read(file, part.data() + filled, part.size() - filled)), "read " + name))
    filled += count;
  part.resize(filled);
  return part;
}

int put_session_file(const SessionArguments& arguments) {
  const std::string path = destination(arguments, arguments.to.ends_with('/'));
  const Fd file =
      arguments.from == "-"
          ? duplicate(STDIN_FILENO)
          : Fd(check(::open(arguments.from.c_str(), O_RDONLY | O_CLOEXEC), "read " + arguments.from));
  for (std::uint64_t offset = 0;; offset += api::kFilePartBytes) {
    const std::string part = read_part(file.get(), arguments.from);
    Json params = transfer_params(arguments, path, offset);
    params["content"] = base64_encode(part);
    api::call_controller(arguments.socket, "put_file", params);
    if (part.size() < api::kFilePartBytes) return 0;
  }
}

int get_session_file(const SessionArguments& arguments) {
  const std::string path = destination(arguments, std::filesystem::is_directory(arguments.to));
  Fd file;
  std::uint64_t offset = 0, size = 0;
  do {
    const Json answer = api::call_controller(arguments.socket, "get_file",
                                             transfer_params(arguments, arguments.from, offset));
    const std::string part = base64_decode(answer.at("content").get_ref<const std::string&>());
    // Opened only now, so that a wrong name in the guest costs no file here.
    if (!file) {
      size = std::max(answer.at("size").get<std::uint64_t>(), part.size());
      file = arguments.to == "-"
                 ? duplicate(STDOUT_FILENO)
                 : Fd(check(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                            "write " + path));
    }
    if (part.empty() && offset < size) throw Error("cannot read " + arguments.from + ": it shrank meanwhile");
    write_all(file.get(), std::string_view(part).substr(0, size - offset), path);
    offset += part.size();
  } while (offset < size);
  return 0;
}

}  // namespace

void print_sessions(const Json& sessions) {
  constexpr std::string_view kRow = "{:26}  {:>7}  {:>8}  {:>6}  {:12}  {:>7}  {:>7}  {}\n";
  fmt::print(kRow, "SESSION", "IDLE", "AGE", "UID", "PROFILE", "ACTIONS", "RUNNING", "NAME");
  for (const Json& session : sessions) {
    const auto seconds = [&](const char* key) {
      return fmt::format("{:.0f}s", session.at(key).get<double>());
    };
    const auto number = [&](const char* key) { return session.at(key).get<std::uint64_t>(); };
    const auto text = [&](const char* key) {
      const std::string value = session.at(key);
      return value.empty() ? "-" : printable(value);
    };
    fmt::print(kRow, text("id"), seconds("idle_s"), seconds("age_s"), number("uid"), text("profile"),
               number("actions"), number("running"), text("name"));
  }
}

void add_session_commands(CLI::App& app) {
  const auto arguments = std::make_shared<SessionArguments>();
  CLI::App& session =
      *app.add_subcommand("session", "Manage your sessions on a controller")->require_subcommand(1);
  const auto add = [&](const char* name, const char* help,
                       int (*body)(const SessionArguments&)) -> CLI::App& {
    CLI::App& command = *session.add_subcommand(name, help);
    if (body != list_sessions)
      command.add_option("name", arguments->name, "The session")->type_name("")->required();
    set_body(command, [arguments, body] { return body(*arguments); });
    return command;
  };
  add_manage_options(add("list", "List them", list_sessions), *arguments);
  add_manage_options(add("close", "End one, and all that runs in it", close_session), *arguments);

  CLI::App& put = add("put", "Copy a file into one", put_session_file);
  put.add_option("file", arguments->from, "The file here, or - for stdin")->type_name("")->required();
  put.add_option("path", arguments->to, "Its path in the guest; by default, its name in the current folder")
      ->type_name("");
  add_socket_option(put, *arguments);

  CLI::App& get = add("get", "Copy a file out of one", get_session_file);
  get.add_option("path", arguments->from, "The file in the guest")->type_name("")->required();
  get.add_option("file", arguments->to, "Where to write it, or - for stdout; by default, under its name")
      ->type_name("");
  add_socket_option(get, *arguments);
}

}  // namespace cordon::cli
