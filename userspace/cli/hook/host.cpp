#include "userspace/cli/hook/host.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/path.hpp"
#include "userspace/common/text.hpp"

namespace cordon::hook {
namespace {

using controller::HostUse;

std::string string_member(const Json& object, const char* key, const char* fallback) {
  const auto found = object.find(key);
  if (fallback && (found == object.end() || found->is_null())) return fallback;
  if (found == object.end() || !found->is_string())
    throw Error(std::string("the event has no string \"") + key + "\"");
  if (found->get_ref<const std::string&>().find('\0') != std::string::npos)
    throw Error(std::string("the event's \"") + key + "\" holds a NUL character");
  return *found;
}

}  // namespace

Event::Event(std::string_view text) : json_(parse_json(text, "the event")) {
  if (!json_.is_object() || !json_["tool_input"].is_object())
    throw Error("the event has no object \"tool_input\"; is this the hook that runs before a tool?");
}

std::string Event::text(const char* key, const char* fallback) const {
  return string_member(json_, key, fallback);
}

std::string Event::input(const char* key, const char* fallback) const {
  return string_member(arguments(), key, fallback);
}

Intent& Intent::add_path(HostUse::Kind kind, const Event& event, const std::string& path) {
  const bool is_at_home = path == "~" || path.starts_with("~/");
  const std::filesystem::path full =
      std::filesystem::path(event.text("cwd")) / (is_at_home ? home_folder() + path.substr(1) : path);
  uses.push_back({kind, full.lexically_normal()});
  // Some tools take ".." by the text and others as the kernel does, which differ after a link.
  if (std::ranges::count(full, "..")) uses.push_back({kind, full});
  return *this;
}

Intent& Intent::add_listing(const Event& event, const std::string& folder, const std::string& pattern) {
  const std::size_t wild = std::min(pattern.find_first_of("*?[{("), pattern.size());
  const std::string_view rest = std::string_view(pattern).substr(wild);
  for (const char* escape : {"..", "{/", ",/"}) {
    if (rest.find(escape) != rest.npos)
      throw Error("cannot tell which folders this pattern lists; name the folder apart from it");
  }
  const std::string fixed = pattern.substr(0, pattern.rfind('/', wild) + 1);
  return add_path(HostUse::Kind::kList, event, std::filesystem::path(folder) / fixed);
}

Intent& Intent::add_search(const Event& event, const std::string& folder, const std::string& names) {
  const std::size_t first = uses.size();
  add_path(HostUse::Kind::kSearch, event, folder);
  const std::string last = names.substr(names.rfind('/') + 1);
  if (names.find_first_of("{!,[( \t\\") != names.npos) return *this;
  for (std::size_t i = first; i < uses.size(); ++i) uses[i].names = last;
  return *this;
}

Intent& Intent::add_tool(HostUse::Kind kind, const Event& event, std::string name) {
  uses.push_back({kind, std::move(name), dump_json(event.arguments())});
  return *this;
}

Intent& Intent::add_other_tool(const Event& event, std::string_view host) {
  constexpr std::string_view kPrefix = "mcp__";
  std::string name = event.text("tool_name");
  const std::size_t divide = name.find("__", kPrefix.size());
  if (!name.starts_with(kPrefix) || divide == name.npos)
    return add_tool(HostUse::Kind::kUnknownTool, event, std::string(host) + "." + name);
  return add_tool(HostUse::Kind::kTool, event, name.replace(divide, 2, ".").substr(kPrefix.size()));
}

Intent& Intent::allow_own(const std::string& folder, bool may_write) {
  for (HostUse& use : uses) {
    if (use.is_about_a_path() && (may_write || use.kind != HostUse::Kind::kWrite) &&
        is_within(use.target, folder))
      use.own_folder = folder;
  }
  return *this;
}

std::string Host::settings_folder() const {
  if (is_home) return join_path(path_variable(folder_variable, home_folder()), folder);
  return path_variable(folder_variable, join_path(home_folder(), folder));
}

const Host& find_host(std::string_view name) {
  const auto found = std::ranges::find(kHosts, name, &Host::name);
  if (found == kHosts.end())
    throw Error("there is no host \"" + shorten(name, 64) + "\"; name claude-code, codex or gemini");
  return **found;
}

std::string path_variable(const char* name, std::string fallback) {
  const char* value = std::getenv(name);
  if (!value || value[0] != '/') return fallback;
  std::string path = std::filesystem::path(value).lexically_normal();
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

std::string home_folder() {
  if (std::string home = path_variable("HOME"); !home.empty()) return home;
  const passwd* user = ::getpwuid(::geteuid());
  if (!user) throw Error("cannot find the home folder; set HOME");
  return user->pw_dir;
}

}  // namespace cordon::hook
