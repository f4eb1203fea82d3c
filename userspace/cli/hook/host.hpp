// What differs between the programs that run coding agents.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/cli/hook/shell_text.hpp"
#include "userspace/common/json.hpp"
#include "userspace/controller/host_call.hpp"

namespace cordon::hook {

// A host's notice that it is about to call a tool.
class Event {
 public:
  // Throws Error.
  explicit Event(std::string_view text);

  // A string of the event, and one of the tool's input. Without a fallback, a missing one is an Error.
  std::string text(const char* key, const char* fallback = nullptr) const;
  std::string input(const char* key, const char* fallback = nullptr) const;
  const Json& json() const { return json_; }
  const Json& arguments() const { return json_["tool_input"]; }

 private:
  Json json_;
};

// What a call would do. With neither a command nor a use, it only keeps the host's own books.
struct Intent {
  std::optional<std::string> command;
  bool keeps_folder = false;  // the next command starts where this one ends
  std::vector<controller::HostUse> uses;

  // Adds a use of a path, which is relative to the event's folder.
  Intent& add_path(controller::HostUse::Kind kind, const Event& event, const std::string& path);
  // The same for a search by file names, whose pattern may lead out of `folder`.
  Intent& add_listing(const Event& event, const std::string& folder, const std::string& pattern);
  // And for one of file contents. `names` narrows it, if it is a pattern for the last name alone.
  Intent& add_search(const Event& event, const std::string& folder, const std::string& names);
  Intent& add_tool(controller::HostUse::Kind kind, const Event& event, std::string name);
  // For a tool named mcp__SERVER__TOOL, or else one that is not known.
  Intent& add_other_tool(const Event& event, std::string_view host);
  // Marks the uses in `folder`, where the host keeps files for the model.
  Intent& allow_own(const std::string& folder, bool may_write);
};

struct Host {
  std::string_view name;
  std::string_view event_name;
  const char* project_variable;  // names the workspace; null if the hook is started there
  const char* folder_variable;   // names the folder of the user's settings, or with `is_home` the one above
  bool is_home;
  std::string_view folder;  // that folder's usual name, in the home folder and in a project
  std::string_view settings_file;
  std::string_view managed_file;
  bool allows_comments;
  AliasGuard alias_guard;
  int ticks_per_second;     // of a hook's timeout
  std::string_view advice;  // what is left to do after `hook install`

  // Throws Error.
  Intent (*read)(const Event& event);
  // The answer that runs `command` in place of the event's, and lifts no prompt.
  Json (*rewrite)(const Event& event, const std::string& command);
  Json (*object)(bool asks, const std::string& reason);

  std::string settings_folder() const;
};

extern const Host kClaudeCode;
extern const Host kCodex;
extern const Host kGemini;
inline constexpr std::array kHosts = {&kClaudeCode, &kCodex, &kGemini};

// Throws Error.
const Host& find_host(std::string_view name);
std::string home_folder();
// The variable's value if it is an absolute path, or else `fallback`.
std::string path_variable(const char* name, std::string fallback = "");

}  // namespace cordon::hook
