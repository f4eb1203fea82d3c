#include "userspace/api/mcp/servers_file.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

constexpr std::size_t kMaxServersFileBytes = 1 << 20;
// As in the official SDKs, a server inherits only these; the rest may hold other servers' credentials.
constexpr std::array kInheritedVariables = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"};
// Other hosts' keys that restrict nothing. An unknown key might, so it is refused.
constexpr std::array<std::string_view, 4> kIgnoredKeys = {"description", "autoApprove", "alwaysAllow",
                                                          "timeout"};

std::string expanded(const Json& value, const std::string& key) {
  if (!value.is_string())
    throw Error("\"" + key + "\" holds " + value.type_name() + " where a string belongs");
  std::string_view rest = value.get_ref<const std::string&>();
  if (rest.find('\0') != std::string_view::npos) throw Error("\"" + key + "\" holds a NUL");
  std::string text;
  for (;;) {
    const std::size_t start = rest.find("${");
    const std::size_t end = rest.find('}', start);
    if (end == std::string_view::npos) return text.append(rest);
    const std::string_view reference = rest.substr(start + 2, end - start - 2);
    const std::size_t fallback = reference.find(":-");
    const std::string name(reference.substr(0, fallback));
    const char* set = std::getenv(name.c_str());
    text.append(rest.substr(0, start));
    if (fallback != std::string_view::npos && (set == nullptr || *set == '\0'))
      text.append(reference.substr(fallback + 2));
    else if (set != nullptr)
      text.append(set);
    else
      throw Error("\"" + key + "\" uses the variable " + name + ", which is not set");
    rest.remove_prefix(end + 1);
  }
}

HttpHeaders expanded_pairs(const Json& object, const std::string& key) {
  if (!object.is_object()) throw Error("\"" + key + "\" must be an object");
  HttpHeaders pairs;
  for (const auto& [name, value] : object.items()) pairs.emplace_back(name, expanded(value, key));
  return pairs;
}

void read_server_key(ServerEntry& entry, const std::string& key, const Json& value) {
  if (key == "command") {
    entry.argv.insert(entry.argv.begin(), expanded(value, key));
  } else if (key == "args") {
    if (!value.is_array()) throw Error("\"args\" must be an array");
    for (const Json& argument : value) entry.argv.push_back(expanded(argument, key));
  } else if (key == "env") {
    for (auto& [name, text] : expanded_pairs(value, key)) entry.environment[name] = text;
  } else if (key == "cwd") {
    entry.working_directory = expanded(value, key);
  } else if (key == "url") {
    entry.url = expanded(value, key);
    if (!entry.url.starts_with("http://") && !entry.url.starts_with("https://"))
      throw Error("\"url\" must start with http:// or https://");
  } else if (key == "headers") {
    entry.headers = expanded_pairs(value, key);
  } else if (key == "type") {
    if (value != "stdio" && value != "http" && value != "streamable-http" && value != "streamableHttp")
      throw Error("the type " + dump_json(value) + R"( is not supported; use "stdio" or "http")");
  } else if (key == "disabled") {
    if (!value.is_boolean()) throw Error("\"disabled\" must be true or false");
  } else if (std::ranges::find(kIgnoredKeys, key) == kIgnoredKeys.end()) {
    throw Error("unknown key \"" + key + "\"");
  }
}

ServerEntry read_server(const std::string& name, const Json& settings) {
  // With a dot, the tools of one server could pass for another's in the policy.
  if (name.empty() || name.find('.') != std::string::npos || printable(name) != name)
    throw Error("a server's name must be printable, with no dot");
  if (settings.contains("command") == settings.contains("url"))
    throw Error(R"(give either "command" or "url")");
  ServerEntry entry{.name = name};
  for (const char* variable : kInheritedVariables)
    if (const char* value = std::getenv(variable)) entry.environment[variable] = value;
  for (const auto& [key, value] : settings.items()) read_server_key(entry, key, value);
  return entry;
}

}  // namespace

std::vector<ServerEntry> read_servers_file(const std::string& path) {
  const Json file = parse_json(read_file(path), path, {.bytes = kMaxServersFileBytes});
  const Json& servers = member(file, "mcpServers");
  if (!servers.is_object()) throw Error(path + " has no \"mcpServers\" object");
  std::vector<ServerEntry> entries;
  for (const auto& [name, settings] : servers.items()) {
    if (member(settings, "disabled") == true) continue;
    try {
      entries.push_back(read_server(name, settings));
    } catch (const Error& error) {
      throw Error(path + ": " + printable("server \"" + name + "\": " + error.what()));
    }
  }
  return entries;
}

}  // namespace cordon::mcp
