#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "userspace/cli/hook/host.hpp"

namespace cordon::hook {
namespace {

// These touch no file and reach no network. A subagent's calls, and a skill's, come to the hook themselves.
constexpr std::string_view kClaudeBookkeeping[] = {"Agent",
                                                   "AskUserQuestion",
                                                   "BashOutput",
                                                   "CronCreate",
                                                   "CronDelete",
                                                   "CronList",
                                                   "EnterPlanMode",
                                                   "ExitPlanMode",
                                                   "KillShell",
                                                   "ListAgents",
                                                   "ListMcpResourcesTool",
                                                   "ReadNotifications",
                                                   "ReportFindings",
                                                   "ScheduleWakeup",
                                                   "SendMessage",
                                                   "Skill",
                                                   "StructuredOutput",
                                                   "Task",
                                                   "TaskCreate",
                                                   "TaskGet",
                                                   "TaskList",
                                                   "TaskOutput",
                                                   "TaskStop",
                                                   "TaskUpdate",
                                                   "TodoWrite",
                                                   "ToolSearch"};

// Where Claude Code keeps plans, memory and skills, and the output of long and background commands.
Intent with_claude_folders(const Event& event, Intent intent) {
  const std::string settings = kClaudeCode.settings_folder();
  intent.allow_own(settings + "/plans", true).allow_own(settings + "/skills", false);
  intent.allow_own(settings + "/plugins", false);
  const std::filesystem::path project =
      std::filesystem::path(event.text("transcript_path", "")).parent_path();
  if (project.parent_path() != settings + "/projects") return intent;
  const std::filesystem::path scratch = path_variable("CLAUDE_CODE_TMPDIR", path_variable("TMPDIR", "/tmp")) +
                                        "/claude-" + std::to_string(::getuid());
  const std::string conversation = event.text("session_id");
  intent.allow_own(project / "memory", true).allow_own(project / conversation, false);
  return intent.allow_own(scratch / project.filename() / conversation / "tasks", false);
}

// It trims a path before it opens it.
std::string claude_path(const Event& event, const char* key, const char* fallback = nullptr) {
  std::string path = event.input(key, fallback);
  for (const std::string_view space :
       {" ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\u00a0", "\u1680", "\u2028",
        "\u2029", "\u202f", "\u205f", "\u3000", "\ufeff", "\u2000", "\u2001", "\u2002", "\u2003",
        "\u2004", "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200a"}) {
    if (path.starts_with(space) || path.ends_with(space)) throw Error("the path starts or ends with a space");
  }
  return path;
}

Intent read_claude_call(const Event& event) {
  using enum controller::HostUse::Kind;
  const std::string tool = event.text("tool_name");
  Intent intent;
  if (tool == "Bash" || (tool == "Monitor" && !event.arguments().contains("ws"))) {
    const bool is_main = tool == "Bash" && !event.json().contains("agent_id");
    return {event.input("command"), is_main};
  }
  if (tool == "Read") {
    intent.add_path(kRead, event, claude_path(event, "file_path"));
  } else if (tool == "Write" || tool == "Edit" || tool == "MultiEdit" || tool == "NotebookEdit") {
    intent.add_path(kWrite, event,
                    claude_path(event, tool == "NotebookEdit" ? "notebook_path" : "file_path"));
  } else if (tool == "Glob") {
    intent.add_listing(event, claude_path(event, "path", "."), event.input("pattern"));
  } else if (tool == "Grep") {
    intent.add_search(event, claude_path(event, "path", "."), event.input("glob", ""));
  } else if (tool == "WebFetch") {
    std::string url = event.input("url");
    // It fetches over HTTPS, whatever the URL says.
    intent.uses.push_back({kFetch, url.starts_with("http://") ? url.insert(4, "s") : url});
  } else if (tool == "WebSearch") {
    intent.add_tool(kOnlineTool, event, "claude-code.WebSearch");
  } else if (tool == "ReadMcpResourceTool") {
    intent.add_tool(kTool, event, event.input("server") + ".read_resource");
  } else if (!std::ranges::count(kClaudeBookkeeping, tool)) {
    intent.add_other_tool(event, kClaudeCode.name);
  }
  return with_claude_folders(event, std::move(intent));
}

// With no decision, the host goes on to ask as it would have.
Json rewrite_for_claude(const Event& event, const std::string& command) {
  Json input = event.arguments();
  input["command"] = command;
  return {{"hookSpecificOutput", {{"hookEventName", "PreToolUse"}, {"updatedInput", std::move(input)}}}};
}

Json object_to_claude(bool asks, const std::string& reason) {
  return {{"hookSpecificOutput",
           {{"hookEventName", "PreToolUse"},
            {"permissionDecision", asks ? "ask" : "deny"},
            {"permissionDecisionReason", reason}}}};
}

}  // namespace

const Host kClaudeCode{.name = "claude-code",
                       .event_name = "PreToolUse",
                       .project_variable = "CLAUDE_PROJECT_DIR",
                       .folder_variable = "CLAUDE_CONFIG_DIR",
                       .is_home = false,
                       .folder = ".claude",
                       .settings_file = "settings.json",
                       .managed_file = "/etc/claude-code/managed-settings.json",
                       .allows_comments = false,
                       .alias_guard = AliasGuard::kQuotes,
                       .ticks_per_second = 1,
                       .advice = "Start Claude Code anew.",
                       .read = read_claude_call,
                       .rewrite = rewrite_for_claude,
                       .object = object_to_claude};

}  // namespace cordon::hook
