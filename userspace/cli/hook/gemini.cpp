#include <algorithm>
#include <cctype>
#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "userspace/cli/hook/host.hpp"

namespace cordon::hook {
namespace {

constexpr std::string_view kGeminiBookkeeping[] = {"activate_skill",     "ask_user",
                                                   "complete_task",      "enter_plan_mode",
                                                   "exit_plan_mode",     "get_internal_docs",
                                                   "invoke_agent",       "list_background_processes",
                                                   "list_mcp_resources", "read_background_output",
                                                   "update_topic",       "write_todos"};

// Gemini CLI guesses at what such a path means, so it might open another file than the one that was judged.
std::string plain_gemini_path(std::string path) {
  const auto is_hex = [&](std::size_t at) {
    return at < path.size() && std::isxdigit(static_cast<unsigned char>(path[at]));
  };
  bool is_guessed = path.starts_with('@') || path.starts_with("file://");
  for (std::size_t at = path.find('%'); at != path.npos; at = path.find('%', at + 1))
    is_guessed |= is_hex(at + 1) && is_hex(at + 2);
  if (is_guessed) throw Error("give the file's plain path, with no @, file:// or % escape, or use the shell");
  return path;
}

Intent read_gemini_files(const Event& event) {
  const Json include = event.arguments().value("include", Json());
  if (!include.is_array() || include.empty()) throw Error("the event has no list \"include\"");
  Intent intent;
  for (const std::string path : include) {
    if (path.find_first_of("*?[{(\\") != path.npos)
      throw Error("cannot tell which files a pattern reads; name each file or folder");
    intent.add_search(event, plain_gemini_path(path), "");
  }
  return intent;
}

Intent read_gemini_fetch(const Event& event) {
  Intent intent;
  std::istringstream words(event.input("prompt", "") + ' ' + event.input("url", ""));
  for (std::string word; words >> word;) {
    if (word.find("://") == word.npos) continue;
    if (word.find("://") != word.rfind("://") &&
        std::ranges::any_of(word, [](char byte) { return byte & 0x80; }))
      throw Error("put a plain space between two URLs");
    intent.uses.push_back({controller::HostUse::Kind::kFetch, word});
  }
  if (intent.uses.empty()) throw Error("the call names no URL");
  return intent;
}

Intent read_gemini_call(const Event& event) {
  using enum controller::HostUse::Kind;
  const std::string tool = event.text("tool_name");
  const auto path = [&](const char* key, const char* fallback = nullptr) {
    return plain_gemini_path(event.input(key, fallback));
  };
  Intent intent;
  if (const Json mcp = event.json().value("mcp_context", Json()); mcp.is_object())
    return intent.add_tool(
        kTool, event,
        mcp.at("server_name").get<std::string>() + "." + mcp.at("tool_name").get<std::string>());
  if (tool == "run_shell_command") return {event.input("command")};
  if (tool == "read_file") {
    intent.add_path(kRead, event, path("file_path"));
  } else if (tool == "write_file" || tool == "replace") {
    intent.add_path(kWrite, event, path("file_path"));
    // It would look for a file of that name in other folders.
    if (!event.input("old_string", "").empty() && !path("file_path").starts_with('/') &&
        !std::filesystem::exists(intent.uses[0].target))
      throw Error("there is no file " + intent.uses[0].target);
  } else if (tool == "list_directory") {
    intent.add_path(kList, event, path("dir_path"));
  } else if (tool == "glob") {
    intent.add_listing(event, path("dir_path", "."), event.input("pattern"));
  } else if (tool == "grep_search") {
    intent.add_search(event, path("dir_path", "."), event.input("include_pattern", ""));
  } else if (tool == "read_many_files") {
    intent = read_gemini_files(event);
  } else if (tool == "web_fetch") {
    intent = read_gemini_fetch(event);
  } else if (tool == "google_web_search") {
    intent.add_tool(kOnlineTool, event, "gemini.google_web_search");
  } else if (!std::ranges::count(kGeminiBookkeeping, tool) && !tool.starts_with("tracker_")) {
    intent.add_other_tool(event, kGemini.name);
  }

  // Where it keeps a project's plans, memory and long outputs.
  const std::string settings = kGemini.settings_folder();
  const std::filesystem::path project =
      std::filesystem::path(event.text("transcript_path", "")).parent_path().parent_path();
  intent.allow_own(settings + "/skills", false);
  if (project.parent_path() != settings + "/tmp") return intent;
  intent.allow_own(project / "tool-outputs", false).allow_own(project / "memory", true);
  return intent.allow_own(project / event.text("session_id") / "plans", true);
}

Json rewrite_for_gemini(const Event&, const std::string& command) {
  return {{"hookSpecificOutput", {{"hookEventName", "BeforeTool"}, {"tool_input", {{"command", command}}}}}};
}

Json object_to_gemini(bool asks, const std::string& reason) {
  return {{"decision", asks ? "ask" : "deny"}, {"reason", reason}, {"systemMessage", reason}};
}

}  // namespace

const Host kGemini{.name = "gemini",
                   .event_name = "BeforeTool",
                   .project_variable = "GEMINI_PROJECT_DIR",
                   .folder_variable = "GEMINI_CLI_HOME",
                   .is_home = true,
                   .folder = ".gemini",
                   .settings_file = "settings.json",
                   .managed_file = "/etc/gemini-cli/settings.json",
                   .allows_comments = true,
                   .alias_guard = AliasGuard::kNone,
                   .ticks_per_second = 1000,
                   .advice = "Start Gemini CLI anew.",
                   .read = read_gemini_call,
                   .rewrite = rewrite_for_gemini,
                   .object = object_to_gemini};

}  // namespace cordon::hook
