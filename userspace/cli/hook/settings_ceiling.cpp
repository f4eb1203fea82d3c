#include "userspace/cli/hook/settings_ceiling.hpp"

#include <fmt/format.h>

#include "base/path.hpp"
#include "userspace/cli/hook/host.hpp"
#include "userspace/common/json.hpp"
#include "userspace/policy/glob.hpp"

namespace cordon::hook {

std::string settings_ceiling(const std::string& workspace, std::vector<std::string> others) {
  const std::string home = home_folder();
  std::vector<std::string> rules;
  // A rule with no star follows links, and these are often links to one shared folder.
  for (const char* name : {".mcp.json", ".agents", ".claude/skills", ".claude/commands", ".claude/agents",
                           ".claude/hooks", ".claude/settings.local.json", ".codex/config.toml"})
    rules.push_back(std::string("${workspace}/") + name);
  for (const Host* host : kHosts) {
    const std::string folder = host->settings_folder();
    rules.push_back(fmt::format("${{workspace}}/{}", host->folder));
    rules.push_back(fmt::format("${{workspace}}/{}/{}", host->folder, host->settings_file));
    // Claude Code finds skills, which can run commands, in any folder that it works in.
    rules.push_back("${workspace}/**/" + std::string(host->folder));
    others.push_back(parent_of(host->managed_file));
    // Codex keeps its work trees there.
    if (!is_within(workspace, folder)) others.push_back(folder);
    others.push_back(join_path(folder, host->settings_file));
  }
  for (const char* name : {".claude.json", ".profile", ".bashrc", ".bash_profile", ".bash_login",
                           ".bash_aliases", ".zshenv", ".zprofile", ".zshrc"})
    others.push_back(join_path(home, name));
  // Gemini CLI takes its own variables from the first of these.
  rules.emplace_back("${workspace}/.env");
  if (is_within(home, workspace)) rules.push_back(policy::Glob::literal(home).text() + "/.*");
  for (const std::string& path : others) rules.push_back(policy::Glob::literal(path).text());

  std::string list;
  for (const std::string& rule : rules) list += dump_json(rule) + ", ";
  return fmt::format("version = 1\n[files]\ndeny_write = [{}]\n", list);
}

}  // namespace cordon::hook
