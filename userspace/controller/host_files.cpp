#include "userspace/controller/host_files.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/path.hpp"
#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/tables.hpp"
#include "vmm/view/path_walk.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kMostSearchedNames = 2'000'000;

unsigned host_state(const cordon_tables& tables, const std::string& path) {
  return cordon_walk(&tables, cordon_start(&tables, 0), path);
}

FileFinding finding_of(const policy::Compiled& compiled, std::string path, cordon_operation operation,
                       cordon_verdict verdict) {
  return {std::move(path), operation, verdict.allowed != 0, compiled.rule_name(verdict.rule),
          compiled.is_trial(verdict.rule)};
}

FileFinding find_in(const policy::Compiled& compiled, const std::string& path, cordon_operation operation) {
  const cordon_tables tables = compiled.tables();
  const unsigned state = host_state(tables, path);
  FileFinding found = finding_of(compiled, path, operation,
                                 cordon_decide_path(&tables, state, operation, operation == CORDON_OP_LIST));
  found.marks = cordon_path_marks(&tables, state, operation);
  return found;
}

}  // namespace

policy::Compiled compile_for_own_folders(std::shared_ptr<const policy::Policy> of_profile,
                                         const policy::Grants& grants) {
  policy::PathRules rules = policy::gather_path_rules(*of_profile, grants, policy::Purpose::kRun);
  rules.host.push_back({.effect = policy::Effect::kGrant, .access = policy::Access::kWrite});
  return policy::build_tables(std::move(of_profile), rules);
}

// Tables cite only the first rule that refuses, so the session's cannot say whether the profile refuses too.
FileFinding FileExaminer::judge_resolved(const std::string& path, cordon_operation operation,
                                         const std::string& own) const {
  FileFinding found = find_in(compiled_, path, operation);
  if (found.allowed || own.empty() || !is_within(path, own)) return found;
  FileFinding as_own = find_in(in_own_folders_, path, operation);
  as_own.marks = found.marks;  // the session's labels are numbered by its own tables
  return as_own;
}

FileFinding FileExaminer::judge_spelled(const std::string& path, cordon_operation operation,
                                        const std::string& own) const {
  const policy::Compiled& for_names = own.empty() ? compiled_ : in_own_folders_;
  const cordon_tables tables = for_names.tables();
  vmm::PathWalk walk("/", path);
  while (!walk.is_at_end()) {
    walk.step();
    // Its links would lead elsewhere for the host than for this process.
    if (is_within(walk.at(), "/proc"))
      return finding_of(compiled_, walk.spelled(), operation, {CORDON_RULE_DEFAULT_DENY});
    std::error_code not_a_link;
    const std::string target = std::filesystem::read_symlink(walk.at(), not_a_link);
    if (target.empty()) continue;
    const cordon_verdict by_name = cordon_decide_name(&tables, host_state(tables, walk.spelled()), operation);
    if (!by_name.allowed) return finding_of(for_names, walk.spelled(), operation, by_name);
    if (!walk.follow(target)) throw Error("cannot resolve " + path + ": too many levels of symbolic links");
  }
  return judge_resolved(walk.at(), operation, own);
}

void FileExaminer::count_name() {
  if (++names_ > kMostSearchedNames) throw Error("the call would search too many files");
  if (abandoned_.stop_requested()) throw Error("the caller no longer waits for the verdict");
  if (std::chrono::steady_clock::now() > deadline_)
    throw Error("the call's files could not be examined in time");
}

std::vector<FileFinding> FileExaminer::examine(const HostUse& use) {
  using enum HostUse::Kind;
  count_name();
  const std::string own = use.own_folder.empty() ? "" : policy::LinkResolver().resolve(use.own_folder).path;
  const bool lists = use.kind != kWrite && policy::is_folder(use.target);
  const cordon_operation reading = lists ? CORDON_OP_LIST : CORDON_OP_READ;
  std::vector findings{judge_spelled(use.target, use.kind == kWrite ? CORDON_OP_WRITE : reading, own)};
  if (use.kind != kSearch || !lists || !findings[0].allowed) return findings;

  // As ripgrep and grep -r do, this follows no link.
  unsigned labels = findings[0].marks.labels;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(
           findings[0].path, std::filesystem::directory_options::skip_permission_denied)) {
    count_name();
    if (entry.is_symlink() || entry.is_directory()) continue;
    const std::string& path = entry.path().native();
    if (!use.names.empty() && ::fnmatch(use.names.c_str(), &path[path.rfind('/') + 1], FNM_CASEFOLD) != 0)
      continue;
    FileFinding found = judge_resolved(path, CORDON_OP_READ, own);
    if (found.allowed && !(found.marks.labels & ~labels)) continue;
    labels |= found.marks.labels;
    found.is_beneath = true;
    if (!findings.emplace_back(std::move(found)).allowed) break;
  }
  return findings;
}

}  // namespace cordon::controller
