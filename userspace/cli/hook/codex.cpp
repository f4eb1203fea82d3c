#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "userspace/cli/hook/host.hpp"

namespace cordon::hook {
namespace {

// write_stdin types at a command that the hook has already rewritten.
constexpr std::string_view kCodexBookkeeping[] = {"close_agent",
                                                  "list_agent_models",
                                                  "list_agents",
                                                  "list_mcp_resource_templates",
                                                  "list_mcp_resources",
                                                  "request_user_input",
                                                  "resume_agent",
                                                  "send_input",
                                                  "send_message",
                                                  "spawn_agent",
                                                  "tool_search",
                                                  "update_plan",
                                                  "wait",
                                                  "wait_agent",
                                                  "write_stdin"};

bool is_printable_ascii(unsigned char byte) { return byte > ' ' && byte < 0x7f; }

// Codex trims white space, Unicode's included, around a header. So whatever might be one counts as one.
Intent read_patch(const Event& event) {
  Intent intent;
  std::istringstream lines(event.input("command"));
  for (std::string line; std::getline(lines, line);) {
    line.erase(line.begin(), std::ranges::find_if(line, is_printable_ascii));
    for (const std::string_view header :
         {"*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "}) {
      if (!line.starts_with(header)) continue;
      std::string path = line.substr(header.size());
      path.erase(path.find_last_not_of(" \t\r") + 1);
      intent.add_path(controller::HostUse::Kind::kWrite, event, path);
      const std::string trimmed(path.begin(),
                                std::find_if(path.rbegin(), path.rend(), is_printable_ascii).base());
      if (trimmed != path && !trimmed.empty())
        intent.add_path(controller::HostUse::Kind::kWrite, event, trimmed);
    }
  }
  if (intent.uses.empty()) throw Error("the patch names no file");
  return intent;
}

Intent read_codex_call(const Event& event) {
  using enum controller::HostUse::Kind;
  const std::string tool = event.text("tool_name");
  if (tool == "Bash") return {event.input("command")};
  if (tool == "apply_patch") return read_patch(event);
  if (tool == "view_image") return Intent().add_path(kRead, event, event.input("path"));
  if (tool == "read_mcp_resource")
    return Intent().add_tool(kTool, event, event.input("server") + ".read_resource");
  if (std::ranges::count(kCodexBookkeeping, tool)) return {};
  return Intent().add_other_tool(event, kCodex.name);
}

// Codex takes a new input only with "allow", and then still applies its own rules and approvals.
Json rewrite_for_codex(const Event& event, const std::string& command) {
  Json answer = kClaudeCode.rewrite(event, command);
  answer["hookSpecificOutput"]["permissionDecision"] = "allow";
  return answer;
}

// It would take "ask" for a failure of the hook, and make the call.
Json object_to_codex(bool asks, const std::string& reason) {
  return kClaudeCode.object(false, asks ? reason + ", and Codex cannot ask on a hook's behalf" : reason);
}

}  // namespace

const Host kCodex{
    .name = "codex",
    .event_name = "PreToolUse",
    .project_variable = nullptr,  // an event's `cwd` is the model's choice
    .folder_variable = "CODEX_HOME",
    .is_home = false,
    .folder = ".codex",
    .settings_file = "hooks.json",
    .managed_file = "/etc/codex/hooks.json",
    .allows_comments = false,
    .alias_guard = AliasGuard::kExec,
    .ticks_per_second = 1,
    .advice =
        "Codex skips a user's hook until you trust it under /hooks.\n"
        "Its own sandbox closes sockets, so set sandbox_workspace_write.network_access = true in "
        "config.toml; Cordon's policy then decides.",
    .read = read_codex_call,
    .rewrite = rewrite_for_codex,
    .object = object_to_codex};

}  // namespace cordon::hook
