#include "userspace/policy/compile.hpp"

#include <map>

#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/tables.hpp"

namespace cordon::policy {
namespace {

// Landlock ties a rule to an inode. To make or replace a file, or to reach one that appears later, an action
// needs a rule on a folder above it.
std::optional<std::string> landlock_anchor(const PathRule& rule) {
  std::string path = rule.glob.prefix();
  const auto exists = [&] { return ::access(path.c_str(), F_OK) == 0; };
  if (rule.effect == Effect::kRuntime || !rule.layer) return exists() ? std::optional(path) : std::nullopt;
  while (path != "/" && !(rule.access == Access::kWrite ? is_folder(path) : exists())) path = parent_of(path);
  return path;
}

std::vector<vmm::Root> landlock_roots(const PathRules& rules) {
  std::map<std::string, bool> writable;
  for (const PathRule& rule : rules.host) {
    const bool is_link = rule.exact && rule.access == Access::kRead;
    if (!rule.grants() || is_link) continue;
    if (const auto path = landlock_anchor(rule)) writable[*path] |= rule.access == Access::kWrite;
  }
  std::vector<vmm::Root> roots;
  for (const auto& [path, may_write] : writable) {
    bool is_covered = false;
    for (std::string above = path; above != "/" && !is_covered;) {
      const auto found = writable.find(above = parent_of(above));
      is_covered = found != writable.end() && (found->second || !may_write);
    }
    if (!is_covered) roots.push_back({path, may_write});
  }
  return roots;
}

}  // namespace

const std::string& Compiled::rule_name(unsigned id) const {
  return rules[id < rules.size() ? id : static_cast<unsigned>(CORDON_RULE_DEFAULT_DENY)].name;
}

std::shared_ptr<const Compiled> compile(std::shared_ptr<const Policy> policy, const Grants& grants) {
  const PathRules rules = gather_path_rules(*policy, grants, Purpose::kRun);
  auto compiled = std::make_shared<Compiled>(build_tables(std::move(policy), rules));
  if (const auto problem = unmet_demand(*compiled, rules)) throw Error(*problem);
  compiled->roots = landlock_roots(rules);
  compiled->grants = grants;
  return compiled;
}

}  // namespace cordon::policy
