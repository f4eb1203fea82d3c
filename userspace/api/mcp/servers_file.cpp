#include "userspace/api/mcp/servers_file.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/api/mcp/host_syntax.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

constexpr std::size_t kMaxServersFileBytes = 16 << 20;  // Claude Code keeps its history in the same file
constexpr std::size_t kMaxOwnVariables = 64;
// As in the official SDKs, a server inherits only these; the rest may hold other servers' credentials.
constexpr std::array kInheritedVariables = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"};
// Other hosts' keys that restrict nothing. An unknown key might, so its server is skipped.
constexpr std::array kIgnoredKeys = {"description", "autoApprove", "alwaysAllow", "timeout",  "trust",
                                     "name",        "icon",        "gallery",     "version",  "dev",
                                     "source",      "comment",     "_comment",    "$comment", "//"};

std::optional<std::string> own_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code missing;
  return std::filesystem::equivalent(a, b, missing);
}

bool is_among(const std::string& key, std::initializer_list<std::string_view> keys) {
  return std::ranges::find(keys, key) != keys.end();
}

// Cursor saves a whole command line there, such as "npx -y server". A path may have spaces of its own.
std::vector<std::string> command_words(const std::string& command) {
  std::istringstream line(command);
  std::vector<std::string> words(std::istream_iterator<std::string>{line}, {});
  if (words.size() < 2 || words[0].find('/') != std::string::npos) return {command};
  if (command.find_first_of("\"'\\|&;<>") != std::string::npos)
    throw Error(R"("command" is written for a shell; give the program there, and its arguments in "args")");
  return words;
}

// The folder that ${workspaceFolder} names.
struct HostProject {
  std::filesystem::path folder = std::filesystem::current_path();
  bool starts_servers = false;  // as editors do with a project's own file
};

HostProject project_of(const std::string& file) {
  const std::filesystem::path folder = std::filesystem::absolute(file).lexically_normal().parent_path();
  if (std::filesystem::path(file).filename() == ".mcp.json") return {folder};
  const bool is_projects = is_among(folder.filename(), {".vscode", ".cursor"}) &&
                           !is_same_file(folder.parent_path(), own_variable("HOME").value_or(""));
  return is_projects ? HostProject{folder.parent_path(), true} : HostProject{};
}

// Owns one entry while it is read. Its methods throw Error for what Cordon cannot run.
class EntryReader {
 public:
  EntryReader(const Json& settings, const HostProject& project) : settings_(settings), project_(project) {}

  ServerEntry read() {
    if (!settings_.is_object()) throw Error("its settings must be an object");
    for (const char* name : kInheritedVariables)
      if (const auto value = own_variable(name)) entry_.environment[name] = *value;
    if (project_.starts_servers) entry_.working_directory = project_.folder;
    if (const Json& file = member(settings_, "envFile"); !file.is_null()) {
      const std::string path = project_.folder / path_of(file, "envFile");
      from_file_ = parse_env_file(read_file(path), path);
      for (const auto& [name, value] : from_file_) entry_.environment[name] = value;
    }
    for (const auto& [key, value] : settings_.items())
      if (!value.is_null()) read_key(key, value);
    if (command_.empty() == entry_.url.empty()) throw Error(R"(give either "command" or "url")");
    const std::vector<std::string> words = command_words(command_);
    entry_.argv.insert(entry_.argv.begin(), words.begin(), words.end());
    if (!entry_.url.empty() && !settings_.contains("proxy")) take_usual_proxy();
    return std::move(entry_);
  }

 private:
  void read_key(const std::string& key, const Json& value) {
    if (key == "command") {
      command_ = path_of(value, key);
    } else if (key == "args") {
      entry_.argv = texts_of(value, key);
    } else if (key == "env") {
      read_environment(value);
    } else if (key == "cwd") {
      entry_.working_directory = std::filesystem::path(entry_.working_directory) / path_of(value, key);
    } else if (is_among(key, {"url", "serverUrl", "httpUrl"})) {
      entry_.url = text_of(value, key);
      if (!entry_.url.starts_with("http://") && !entry_.url.starts_with("https://"))
        throw Error("\"" + key + "\" must start with http:// or https://");
    } else if (key == "headers") {
      if (!value.is_object()) throw Error("\"headers\" must be an object");
      for (const auto& [name, text] : value.items()) entry_.headers.emplace_back(name, text_of(text, key));
    } else if (key == "proxy") {
      entry_.proxy.url = text_of(value, key);
    } else if (is_among(key, {"type", "transport", "transportType"})) {
      if (!is_among(text_of(value, key), {"stdio", "local", "http", "streamable-http", "streamableHttp"}))
        throw Error("the type " + dump_json(value) + R"( is not supported; use "stdio" or "http")");
    } else if (is_among(key, {"disabledTools", "excludeTools"})) {
      for (const std::string& name : texts_of(value, key)) entry_.disabled_tools.insert(name);
    } else if (key == "includeTools" || (key == "tools" && !settings_.contains("includeTools"))) {
      const std::vector<std::string> names = texts_of(value, key);
      if (std::ranges::count(names, "*") == 0) entry_.only_tools.emplace(names.begin(), names.end());
    } else if (is_among(key, {"disabled", "enabled"})) {
      if (!value.is_boolean()) throw Error("\"" + key + "\" must be true or false");
    } else if (key != "envFile" && std::ranges::count(kIgnoredKeys, key) == 0) {
      throw Error("unknown key \"" + key + "\"");
    }
  }

  void read_environment(const Json& variables) {
    if (!variables.is_object()) throw Error("\"env\" must be an object");
    for (const auto& [name, value] : variables.items()) {
      if (value.is_null())
        entry_.environment.erase(name);
      else
        entry_.environment[name] = text_of(value, "env");
    }
  }

  void take_usual_proxy() {
    const auto either = [&](const char* lower, const char* upper) {
      return variable(lower).value_or(variable(upper).value_or(""));
    };
    entry_.proxy = {entry_.url.starts_with("https") ? either("https_proxy", "HTTPS_PROXY")
                                                    : either("http_proxy", "HTTP_PROXY"),
                    either("no_proxy", "NO_PROXY")};
    if (entry_.proxy.except != "*") entry_.proxy.except.insert(0, "localhost,127.0.0.1,::1,");
  }

  std::vector<std::string> texts_of(const Json& list, const std::string& key) {
    if (!list.is_array()) throw Error("\"" + key + "\" must be an array");
    std::vector<std::string> texts;
    for (const Json& item : list) texts.push_back(text_of(item, key));
    return texts;
  }

  std::string path_of(const Json& value, const std::string& key) {
    std::string path = text_of(value, key);
    return path.starts_with("~/") ? own_variable("HOME").value_or("~") + path.substr(1) : path;
  }

  std::string text_of(const Json& value, const std::string& key) {
    // A fraction is refused, since 1.10 would become 1.1.
    if (value.is_number_integer() || value.is_boolean()) return dump_json(value);
    if (!value.is_string())
      throw Error("\"" + key + "\" holds " + value.type_name() + " where a string belongs");
    std::string_view rest = value.get_ref<const std::string&>();
    if (rest.find('\0') != std::string_view::npos) throw Error("\"" + key + "\" holds a NUL");
    for (std::string text;;) {
      const std::size_t start = rest.find("${");
      const std::size_t end = rest.find('}', start);
      if (end == std::string_view::npos) return text.append(rest);
      text.append(rest.substr(0, start)).append(expand(rest.substr(start + 2, end - start - 2), key));
      if (text.size() > kMaxServersFileBytes) throw Error("\"" + key + "\" is too long");
      rest.remove_prefix(end + 1);
    }
  }

  std::string expand(std::string_view reference, const std::string& key) {
    if (reference.starts_with("input:"))
      throw Error("\"" + key + "\" uses ${" + std::string(reference) +
                  "}, for which an editor asks; write ${env:NAME}");
    if (reference.starts_with("env:")) reference.remove_prefix(std::strlen("env:"));
    const std::size_t fallback = reference.find(":-");
    const std::string name(reference.substr(0, fallback));
    const std::optional<std::string> value = variable(name);
    if (fallback != std::string_view::npos && value.value_or("").empty())
      return std::string(reference.substr(fallback + 2));
    if (!value) throw Error("\"" + key + "\" uses the variable " + name + ", which is not set");
    return *value;
  }

  std::optional<std::string> variable(const std::string& name) {
    if (is_among(name, {"workspaceFolder", "workspaceRoot"})) return project_.folder;
    if (name == "workspaceFolderBasename") return project_.folder.filename();
    if (is_among(name, {"pathSeparator", "/"})) return "/";
    if (auto value = own_variable(name == "userHome" ? "HOME" : name)) return value;
    if (const Json& given = member(member(settings_, "env"), name); !given.is_null()) {
      // It has no value while it is being expanded, so no definition goes round in a circle.
      const auto [known, is_new] = expanded_.try_emplace(name);
      if (is_new && expanded_.size() > kMaxOwnVariables)
        throw Error("it refers to too many of its own variables");
      if (is_new) known->second = text_of(given, "env");
      if (known->second) return known->second;
    }
    const auto found = from_file_.find(name);
    return found == from_file_.end() ? std::nullopt : std::optional(found->second);
  }

  const Json& settings_;
  const HostProject& project_;
  ServerEntry entry_;
  std::string command_;
  std::map<std::string, std::string> from_file_;
  std::map<std::string, std::optional<std::string>> expanded_;  // of the entry's own `env`
};

// Every list that applies, by server. A later one overrides an earlier, as in the hosts.
std::map<std::string, Json> listed_servers(const Json& file, const HostProject& project,
                                           const std::string& path) {
  const Json& in_project = member(member(file, "projects"), project.folder.native());
  std::map<std::string, Json> servers;
  bool has_list = false;
  for (const Json* list : {&member(member(file, "mcp"), "servers"), &member(file, "servers"),
                           &member(file, "mcpServers"), &member(in_project, "mcpServers")}) {
    if (list->is_null()) continue;
    if (!list->is_object()) throw Error(path + ": the servers must be an object, with a member for each");
    has_list = true;
    for (const auto& [name, settings] : list->items()) servers[name] = settings;
  }
  if (!has_list) throw Error(path + R"( has no "mcpServers" or "servers" object)");
  for (const Json& name : member(in_project, "disabledMcpServers"))
    if (name.is_string()) servers.erase(name.get<std::string>());
  return servers;
}

// A host's own file may list the Cordon that reads it, which would start itself without end.
bool reads_file(const ServerEntry& entry, const std::string& path) {
  const std::filesystem::path folder = entry.working_directory;
  constexpr std::string_view kJoined = "--servers=";
  for (std::size_t i = 1; i < entry.argv.size(); ++i) {
    if (entry.argv[i - 1] == "--servers" && is_same_file(folder / entry.argv[i], path)) return true;
    if (entry.argv[i].starts_with(kJoined) &&
        is_same_file(folder / entry.argv[i].substr(kJoined.size()), path))
      return true;
  }
  return false;
}

// Beside a server "a", the tools of "a.b" could pass for its own in the policy, and the other way round.
void check_server_name(const std::string& name, const std::vector<ServerEntry>& earlier) {
  for (const ServerEntry& other : earlier)
    if (name == other.name || name.starts_with(other.name + "."))
      throw Error("its tools could pass for those of \"" + other.name + "\"; rename one of the two");
}

}  // namespace

std::vector<ServerEntry> read_servers_file(const std::string& path) {
  const Json file = parse_json(without_comments(read_file(path)), path, {.bytes = kMaxServersFileBytes});
  const HostProject project = project_of(path);
  std::vector<ServerEntry> entries;
  for (const auto& [name, settings] : listed_servers(file, project, path)) {
    if (member(settings, "disabled") == true || member(settings, "enabled") == false) continue;
    ServerEntry entry;
    try {
      check_server_name(printable(name), entries);
      entry = EntryReader(settings, project).read();
    } catch (const Error& error) {
      entry.problem = error.what();
    }
    entry.name = printable(name);
    if (!reads_file(entry, path)) entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace cordon::mcp
