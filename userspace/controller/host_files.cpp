#include "userspace/controller/host_files.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/path.hpp"
#include "userspace/policy/host_paths.hpp"
#include "vmm/view/path_walk.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kMostSearchedNames = 2'000'000;

unsigned host_state(const cordon_tables& tables, const std::string& path) {
  return cordon_walk(&tables, cordon_start(&tables, 0), path);
}

FileFinding judge_resolved(const cordon_tables& tables, const std::string& path, cordon_operation operation) {
  const unsigned state = host_state(tables, path);
  return {path, operation, cordon_decide_path(&tables, state, operation, operation == CORDON_OP_LIST),
          cordon_path_marks(&tables, state, operation)};
}

// A request's ceiling is how a hook keeps actions out of the host's folders.
bool yields_to_host(const policy::Compiled& compiled, const cordon_verdict& verdict) {
  return verdict.rule == CORDON_RULE_DEFAULT_DENY || compiled.rule_name(verdict.rule).starts_with("request:");
}

FileFinding judge_spelled(const policy::Compiled& compiled, const HostUse& use, cordon_operation operation) {
  const cordon_tables tables = compiled.tables();
  const std::string& path = use.target;
  vmm::PathWalk walk("/", path);
  while (!walk.is_at_end()) {
    walk.step();
    // Its links would lead elsewhere for the host than for this process.
    if (is_within(walk.at(), "/proc")) return {walk.spelled(), operation, {CORDON_RULE_DEFAULT_DENY}};
    std::error_code not_a_link;
    const std::string target = std::filesystem::read_symlink(walk.at(), not_a_link);
    if (target.empty()) continue;
    const cordon_verdict by_name = cordon_decide_name(&tables, host_state(tables, walk.spelled()), operation);
    if (!by_name.allowed && (use.own_folder.empty() || !yields_to_host(compiled, by_name)))
      return {walk.spelled(), operation, by_name};
    if (!walk.follow(target)) throw Error("cannot resolve " + path + ": too many levels of symbolic links");
  }
  return judge_resolved(tables, walk.at(), operation);
}

}  // namespace

std::vector<FileFinding> examine_files(const policy::Compiled& compiled, const HostUse& use) {
  using enum HostUse::Kind;
  const cordon_tables tables = compiled.tables();
  const std::string own = use.own_folder.empty() ? "" : policy::LinkResolver().resolve(use.own_folder).path;
  const auto excuse = [&](FileFinding found) {
    if (!found.verdict.allowed && !own.empty() && is_within(found.path, own) &&
        yields_to_host(compiled, found.verdict))
      found.verdict = {.rule = CORDON_RULE_DEFAULT_DENY, .allowed = 1};
    return found;
  };
  const bool lists = use.kind != kWrite && policy::is_folder(use.target);
  const cordon_operation reading = lists ? CORDON_OP_LIST : CORDON_OP_READ;
  std::vector findings{excuse(judge_spelled(compiled, use, use.kind == kWrite ? CORDON_OP_WRITE : reading))};
  if (use.kind != kSearch || !lists || !findings[0].verdict.allowed) return findings;

  // As ripgrep and grep -r do, this follows no link.
  unsigned labels = findings[0].marks.labels;
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(
           findings[0].path, std::filesystem::directory_options::skip_permission_denied)) {
    if (++count > kMostSearchedNames) throw Error(use.target + " holds too many files to search");
    if (entry.is_symlink() || entry.is_directory()) continue;
    const std::string& path = entry.path().native();
    if (!use.names.empty() && ::fnmatch(use.names.c_str(), &path[path.rfind('/') + 1], FNM_CASEFOLD) != 0)
      continue;
    FileFinding found = excuse(judge_resolved(tables, path, CORDON_OP_READ));
    if (found.verdict.allowed && !(found.marks.labels & ~labels)) continue;
    labels |= found.marks.labels;
    found.is_beneath = true;
    if (!findings.emplace_back(std::move(found)).verdict.allowed) break;
  }
  return findings;
}

}  // namespace cordon::controller
