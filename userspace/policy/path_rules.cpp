#include "userspace/policy/path_rules.hpp"

#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/fd.hpp"
#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/interpreter.hpp"
#include "userspace/policy/labels.hpp"
#include "vmm/guest/places.hpp"
#include "vmm/view/file_view.hpp"

namespace cordon::policy {
namespace {

PathRule with_glob(PathRule rule, Glob glob) {
  rule.glob = std::move(glob);
  return rule;
}

// Landlock's bound for a pattern is the folder before its first star, which for /etc/java* is all of /etc.
std::vector<Glob> present_matches(const Glob& pattern) {
  if (pattern.is_literal()) return {pattern};
  std::vector<Glob> matches;
  glob_t found{};
  ::glob(pattern.text().c_str(), 0, nullptr, &found);
  matches.reserve(found.gl_pathc);
  for (std::size_t i = 0; i < found.gl_pathc; ++i) matches.push_back(Glob::literal(found.gl_pathv[i]));
  ::globfree(&found);
  return matches;
}

// A folder, and the pattern beneath it.
using Trees = std::multimap<std::string, Glob>;

bool is_in_trees(const Trees& trees, const std::string& path) {
  for (std::string folder = path;; folder = parent_of(folder)) {
    for (auto [tree, end] = trees.equal_range(folder); tree != end; ++tree) {
      if (tree->second.covers(std::string_view(path).substr(folder.size()))) return true;
    }
    if (folder == "/") return false;
  }
}

bool is_users_link(const std::string& link) {
  struct stat status {};
  return ::lstat(link.c_str(), &status) < 0 || status.st_uid != 0;
}

// Builds the PathRules of one policy and one request, and owns what it learns of the host meanwhile.
class Gatherer {
 public:
  Gatherer(const Policy& policy, const Grants& grants, Purpose purpose)
      : policy_(policy), grants_(grants), purpose_(purpose) {}

  // Variables and the writable trees come first, since they say which links to trust. Rules are read through
  // the mounts, and a secret is checked against every deny rule.
  PathRules gather() {
    if (!grants_.workspace.empty()) workspace_ = resolver_.resolve(grants_.workspace).path;
    find_writable_trees();
    add_request_folders();
    for (const auto& layer : policy_.layers()) add_mounts(*layer);
    for (const auto& [guest, host] : mounts_)
      rules_.mounts.push_back({host, guest, writable_mounts_.contains(guest)});
    add_workspace();
    add_runtime();
    add_program();
    for (const auto& layer : policy_.layers()) add_layer(*layer);
    if (policy_.labels().is_in_tables()) add_marks();
    for (const auto& layer : policy_.layers()) add_secrets(*layer);
    for (const std::string& path : grants_.protected_paths) protect(path, Access::kRead);
    return std::move(rules_);
  }

 private:
  // A list's rules with their variables filled in. One whose variable has no value is about no file.
  LocatedList<Glob> expanded(const LocatedList<Glob>& list) const {
    LocatedList<Glob> rules;
    for (const auto& [glob, at] : list) {
      if (glob.variable.empty()) {
        rules.push_back({glob, at});
      } else if (!workspace_.empty()) {
        rules.push_back({glob.under(workspace_), at});
      }
    }
    return rules;
  }

  // Everything that an action under this policy might write, whatever the ceilings say.
  void find_writable_trees() {
    if (!grants_.output.empty()) writable_.emplace(resolver_.resolve(grants_.output).path, Glob());
    if (!workspace_.empty()) writable_.emplace(workspace_, Glob());
    const auto add_trees = [&](const Layer& layer, const Layer& lists, Trees& trees) {
      const auto add = [&](const Glob& glob, SourcePosition at) {
        const Resolved resolved = resolver_.resolve(glob.prefix());
        if (!callers_link(resolved, &layer, at)) trees.emplace(resolved.path, glob.after_prefix());
      };
      for (const auto& [glob, at] : expanded(lists.write)) add(glob, at);
      for (const auto& [mount, at] : lists.mounts) {
        if (mount.writable) add(Glob::literal(mount.host), at);
      }
    };
    for (const auto& layer : policy_.layers()) {
      if (layer->bounds()) continue;
      add_trees(*layer, *layer, writable_);
      if (layer->expired) add_trees(*layer, *layer->expired, once_writable_);
    }
  }

  bool is_writable(const std::string& path) const { return is_in_trees(writable_, path); }

  // Callers own their homes, so a link there would let them choose what a rule with ~ or ${user} allows.
  std::optional<std::string> callers_link(const Resolved& resolved, const Layer* layer, SourcePosition at) {
    if (!layer || !layer->own_folders.contains(at)) return std::nullopt;
    const auto link = std::ranges::find_if(resolved.links, is_users_link);
    if (link == resolved.links.end()) return std::nullopt;
    const Resolved own = resolver_.resolve(layer->own_folders.at(at));
    // A way out and back in would tell the caller whether the folder that it turns in exists.
    const auto is_detour = [&](const std::string& folder) {
      return !is_within(folder, own.path) && !is_within(own.path, folder) &&
             !std::ranges::count(own.left, folder);
    };
    if (std::ranges::none_of(own.links, is_users_link) && is_within(resolved.path, own.path) &&
        std::ranges::none_of(resolved.left, is_detour))
      return std::nullopt;
    return "the link " + *link + " leads out of the caller's own folder, so it is not followed";
  }

  // An earlier action may have made such a link, to steer a grant.
  std::optional<std::string> suspect_link(const Resolved& resolved) const {
    const auto link = std::ranges::find_if(resolved.links, [&](const auto& path) {
      return is_writable(path) || is_in_trees(once_writable_, path);
    });
    if (link == resolved.links.end()) return std::nullopt;
    return "the link " + *link + " lies where an action may write, so it is not followed";
  }

  // A link gains an action nothing if it ends where the action may write anyway.
  std::optional<std::string> widening_link(const Resolved& resolved, const PathRule& rule) {
    if (auto problem = callers_link(resolved, rule.layer, rule.at)) return problem;
    return rule.effect == Effect::kGrant && is_writable(resolved.path) ? std::nullopt
                                                                       : suspect_link(resolved);
  }

  // A grant or a bound.
  void add_permission(const PathRule& rule, bool trust_links = false) {
    const Resolved resolved = resolver_.resolve(rule.glob.prefix());
    if (const auto problem = trust_links ? std::nullopt : widening_link(resolved, rule)) {
      if (rule.layer) rules_.warnings.push_back(rule.layer->diagnostic(rule.at, *problem, "name its target"));
      return;
    }
    const Glob rest = rule.glob.after_prefix();
    rules_.host.push_back(with_glob(rule, rest.under(resolved.path)));
    // Programs examine the links on the way, as realpath does.
    for (const std::string& link : resolved.links) {
      rules_.host.push_back(
          {Glob::literal(link), rule.effect, Access::kRead, rule.name, rule.layer, rule.at, true});
    }
    const bool names_one_path = rest.names.empty() || rest == Glob::parse("**");
    if (rule.effect == Effect::kGrant && rule.access == Access::kWrite && names_one_path &&
        !is_writable(parent_of(resolved.path))) {
      rules_.host.push_back({.glob = Glob::literal(resolved.path), .effect = Effect::kNoLink, .exact = true});
    }
  }

  void add_denial(const PathRule& rule) {
    const std::string written = rule.glob.prefix();
    const Resolved resolved = resolver_.resolve(written);
    const Glob glob = rule.glob.after_prefix().under(resolved.path);
    rules_.host.push_back(with_glob(rule, glob));
    if (written != resolved.path) rules_.host.push_back(rule);
    // So would replacing a file that stands where the rule expects a folder, as .git does in a linked work
    // tree.
    if (rule.access == Access::kWrite && resolved.error == ENOTDIR) {
      std::string file = resolved.path;
      while (file != "/" && !is_file(file)) file = parent_of(file);
      if (file != "/") rules_.host.push_back(with_glob(rule, Glob::literal(file)));
    }
    // Removing a link on the way would leave its target open to later actions.
    for (const std::string& link : resolved.links) {
      rules_.host.push_back(
          {Glob::literal(link), Effect::kDeny, Access::kWrite, rule.name, rule.layer, rule.at, true});
    }
    if (!mount_table_) mount_table_.emplace(read_file("/proc/self/mountinfo"));
    for (Glob& alias : mount_table_->aliases(glob)) rules_.host.push_back(with_glob(rule, std::move(alias)));
  }

  void protect(const std::string& path, Access access) {
    if (path.empty()) return;
    const std::string absolute = path.starts_with('/') ? path : resolver_.resolve(".").path + "/" + path;
    add_denial({Glob::literal(absolute), Effect::kDeny, access, kProtected});
  }

  // The rule itself, and what it means beneath each mount when it is read as a guest's path.
  std::vector<PathRule> through_mounts(const PathRule& rule) const {
    std::vector<PathRule> spellings{rule};
    // A policy chooses the guest names of its mounts, so it could put anything under a ceiling's /usr/bin.
    if (rule.effect == Effect::kBound && !rule.glob.starts_with("input") &&
        !rule.glob.starts_with("output")) {
      return spellings;
    }
    for (const auto& [host, guest, writable] : rules_.mounts) {
      for (const Glob& rest : beneath_guest_name(rule.glob, guest))
        spellings.push_back(with_glob(rule, rest.under(host)));
    }
    if (rule.grants() || rule.effect == Effect::kBound) return spellings;
    // Another rule may grant the host folder, and the end of a mount must not open what was denied there.
    for (const auto& layer : policy_.layers()) {
      if (layer->bounds() || !layer->expired) continue;
      for (const auto& [mount, at] : layer->expired->mounts) {
        for (const Glob& rest : beneath_guest_name(rule.glob, mount.guest))
          spellings.push_back(with_glob(rule, rest.under(mount.host)));
      }
    }
    return spellings;
  }

  std::string add_demand(const std::string& what, const std::string& path, PathRule rule, bool needs_folder) {
    const Resolved resolved = resolver_.resolve(path);
    const int error = resolved.error                              ? resolved.error
                      : needs_folder && !is_folder(resolved.path) ? ENOTDIR
                                                                  : 0;
    if (error && rule.layer && purpose_ != Purpose::kRun) {
      rules_.warnings.push_back(
          rule.layer->diagnostic(rule.at, "cannot mount " + path + " here: " + std::strerror(error)));
    } else if (error && purpose_ != Purpose::kReplay) {
      throw Error("cannot use " + what + ": " + std::strerror(error));
    }
    if (const auto problem = widening_link(resolved, rule))
      throw Error("cannot use " + what + ": " + *problem);
    rule.glob = Glob::literal(resolved.path);
    add_permission(rule);
    rules_.demands.push_back({what, resolved.path, rule.access});
    return resolved.path;
  }

  void add_request_folders() {
    const auto add = [&](const std::string& label, const std::string& path, Access access) {
      return add_demand(label + " " + path, path, {{}, Effect::kGrant, access, label}, true);
    };
    if (!grants_.input.empty()) mounts_["/input"] = add("--input", grants_.input, Access::kRead);
    if (!grants_.output.empty()) {
      mounts_["/output"] = add("--output", grants_.output, Access::kWrite);
      writable_mounts_.insert("/output");
    }
    for (const std::string& folder : grants_.readable) add("folder", folder, Access::kRead);
  }

  void add_workspace() {
    if (workspace_.empty()) return;
    const std::string what = "--workspace " + grants_.workspace;
    const PathRule rule{Glob::literal(workspace_), Effect::kGrant, Access::kWrite, "--workspace"};
    const int mount = vmm::mount_at(rules_.mounts, workspace_);
    if (mount >= 0 ? rules_.mounts[mount].host != rules_.mounts[mount].guest : vmm::is_always_own(workspace_))
      throw Error("cannot use " + what + ": an action sees another folder under that name");
    // The controller has checked the caller's rights to the folder of this very name.
    if (purpose_ == Purpose::kRun && workspace_ != grants_.workspace)
      throw Error("cannot use " + what + ": it moved while the action was being set up");
    excuse_listings();
    if (purpose_ == Purpose::kCompare) return add_any_workspace(rule);
    if (purpose_ != Purpose::kTest) return void(add_demand(what, grants_.workspace, rule, true));
    add_permission(rule);
    rules_.demands.push_back({what, workspace_, rule.access});
  }

  // Build tools search by listing: esbuild every folder above a project, CMake each installation prefix, and
  // Chromium watches /etc. They are refused, and carry on.
  void excuse_listings() {
    std::vector<std::string> folders{"/etc", "/usr", "/usr/local", "/opt"};
    for (std::string above = workspace_; above != "/";) folders.push_back(above = parent_of(above));
    for (const std::string& folder : folders)
      rules_.host.push_back({.glob = Glob::literal(folder), .effect = Effect::kAbsent, .exact = true});
    // clang looks for CUDA whatever it compiles. What lies inside is reported as ever.
    rules_.host.push_back(
        {.glob = Glob::parse("/usr/local/cuda*"), .effect = Effect::kAbsent, .exact = true});
  }

  void add_any_workspace(const PathRule& grant) {
    add_permission(grant);
    for (const auto& layer : policy_.layers()) {
      for (const Access access : kAccesses) {
        if (layer->bounds() && !bound_of(*layer, access).empty())
          add_permission({grant.glob, Effect::kBound, access, grant.name, layer.get()});
      }
    }
  }

  void add_mounts(const Layer& layer) {
    if (layer.bounds()) return;
    for (const auto& [mount, at] : layer.mounts) {
      const std::string what = "the mount of " + mount.host + " (" + layer.rule(at) + ")";
      const Resolved resolved = resolver_.resolve(mount.host);
      // This comes first, or the outcome would tell the caller what exists where it may not look.
      if (const auto problem = callers_link(resolved, &layer, at))
        throw Error("cannot use " + what + ": " + *problem);
      // One file serves every user, and not all of them have the folder.
      if (mount.personal_host && resolved.error == ENOENT) continue;
      const Access access = mount.writable ? Access::kWrite : Access::kRead;
      const std::string host =
          add_demand(what, mount.host, {{}, Effect::kGrant, access, layer.rule(at), &layer, at}, false);
      if (mount.writable) writable_mounts_.insert(mount.guest);
      if (mounts_.try_emplace(mount.guest, host).first->second != host) {
        throw Error("cannot use " + what + ": the request puts another folder at " + mount.guest);
      }
      for (const auto& ceiling : policy_.layers()) {
        if (!ceiling->bounds() || !ceiling->mounts.is_set() || permits_mount(*ceiling, mount, host)) continue;
        const std::string problem = what + ": " + ceiling->rule(ceiling->mounts);
        if (ceiling->role == Role::kCeiling) throw Error("cannot use " + problem + " forbids it");
        rules_.warnings.push_back(layer.diagnostic(at, problem + " would forbid it"));
      }
    }
  }

  bool permits_mount(const Layer& ceiling, const MountRule& mount, const std::string& host) {
    return std::ranges::any_of(ceiling.mounts, [&](const auto& bound) {
      const Resolved resolved = resolver_.resolve(bound.value.host);
      return !suspect_link(resolved) && !callers_link(resolved, &ceiling, bound.at) &&
             MountRule{resolved.path, bound.value.guest, bound.value.writable}.covers(
                 {host, mount.guest, mount.writable});
    });
  }

  // A policy names the interpreter, so it must not be a way to reach other files past a ceiling. What does
  // not look like part of a Python installation is an ordinary grant.
  void add_python(const std::string& interpreter, Effect effect) {
    const InterpreterFiles files = interpreter_files(interpreter, resolver_);
    for (const Glob& glob : files.read) {
      const Resolved resolved = resolver_.resolve(glob.prefix());
      const bool stays_home =
          resolved.links.empty() || is_within(resolved.path, parent_of(resolved.links.front()));
      add_permission({glob, stays_home ? effect : Effect::kGrant, Access::kRead, "runtime"});
    }
    for (const Glob& glob : files.absent) rules_.host.push_back({glob, Effect::kAbsent});
    // A virtual environment's interpreter is a link, and often lies in a project that actions may write.
    const bool is_python = is_named_python(resolver_.resolve(interpreter).path);
    add_permission({.glob = Glob::literal(interpreter),
                    .effect = is_python ? effect : Effect::kGrant,
                    .access = Access::kExec,
                    .name = "runtime",
                    .exact = true},
                   is_python);
  }

  void add_runtime() {
    const Layer& runtime = runtime_layer();
    for (const Access access : kAccesses) {
      for (const auto& [pattern, at] : bound_of(runtime, access)) {
        for (Glob& glob : present_matches(pattern))
          add_permission({std::move(glob), Effect::kRuntime, access, runtime.name});
      }
    }
    for (const auto& [glob, at] : runtime.absent) rules_.host.push_back({glob, Effect::kAbsent});
    add_python(policy_.python().interpreter, Effect::kRuntime);
    rules_.private_files.push_back({{}, Effect::kRuntime, Access::kWrite, "private"});
    rules_.private_files.push_back({Glob::literal(std::string(vmm::kGuestCommandFolder)), Effect::kRuntime,
                                    Access::kExec, runtime.name});
  }

  void add_program() {
    if (grants_.program.empty()) return;
    const std::string& named = grants_.program;
    const int mount = vmm::mount_at(rules_.mounts, named);
    const std::string path =
        mount < 0 ? named : rebase(named, rules_.mounts[mount].guest, rules_.mounts[mount].host);
    const PathRule rule{.effect = Effect::kGrant, .access = Access::kExec, .name = "program", .exact = true};
    const Resolved resolved = resolver_.resolve(path);
    if (is_named_python(resolved.path) && path.starts_with('/')) {
      add_python(path, Effect::kGrant);
      return rules_.demands.push_back({"the program " + named, resolved.path, Access::kExec});
    }
    add_demand("the program " + named, path, rule, false);
    if (path.starts_with('/')) add_permission(with_glob(rule, Glob::literal(path)));
    for (Glob& glob : node_files(resolved.path))
      add_permission({std::move(glob), Effect::kGrant, Access::kRead, "program"});
    for (const std::string& program : script_interpreters(resolved.path))
      add_permission(with_glob(rule, Glob::literal(program)));
  }

  void add_layer(const Layer& layer) {
    const auto rule_for = [&](const Located<Glob>& item, Effect effect, Access access) {
      return PathRule{item.value, effect, access, layer.rule(item.at), &layer, item.at};
    };
    const Effect permits = layer.bounds() ? Effect::kBound : Effect::kGrant;
    for (const auto& item : expanded(layer.read)) add_permission(rule_for(item, permits, Access::kRead));
    for (const auto& item : expanded(layer.write)) add_permission(rule_for(item, permits, Access::kWrite));
    for (const auto& item : expanded(layer.exec_allow)) {
      rules_.private_files.push_back(rule_for(item, permits, Access::kExec));
      std::vector<PathRule> spellings = through_mounts(rules_.private_files.back());
      // Running includes reading, so a rule for a private folder would open the host's of that name.
      const std::string top = item.value.prefix();
      if (!layer.bounds() && ((top == "/tmp" && workspace_ != top) || vmm::is_always_private(top)))
        spellings.erase(spellings.begin());
      for (const PathRule& rule : spellings) add_permission(rule);
    }
    for (const auto& [list, access] :
         {std::pair(&layer.deny, Access::kRead), std::pair(&layer.deny_write, Access::kWrite),
          std::pair(&layer.exec_deny, Access::kExec)}) {
      for (const auto& item : expanded(*list)) {
        const PathRule denial = rule_for(item, Effect::kDeny, access);
        for (const PathRule& rule : through_mounts(denial)) add_denial(rule);
        if (access == Access::kExec || item.value.starts_anywhere() || vmm::is_scratch(item.value.prefix())) {
          rules_.private_files.push_back(denial);
        }
      }
    }
    if (layer.bounds()) {
      for (const auto& [mount, at] : layer.mounts) {
        add_permission(rule_for({Glob::literal(mount.host), at}, permits,
                                mount.writable ? Access::kWrite : Access::kRead));
      }
    }
    // An action that could edit its policy would choose the next action's.
    const bool may_write = !writable_.empty() || purpose_ == Purpose::kReplay;
    if (purpose_ != Purpose::kCompare && may_write && is_file(layer.path))
      protect(layer.path, Access::kWrite);
  }

  // Like a denial, a mark follows its files through links and mounts.
  void add_marks() {
    const auto add = [&](const Layer& layer, const LocatedList<Glob>& list, Effect effect, Access access,
                         unsigned bits) {
      for (const auto& [glob, at] : expanded(list)) {
        const PathRule mark{glob, effect, access, layer.rule(at), &layer, at, false, bits};
        for (const PathRule& rule : through_mounts(mark)) add_denial(rule);
        const bool may_be_private =
            access == Access::kExec || glob.starts_anywhere() || vmm::is_scratch(glob.prefix());
        if (effect == Effect::kRestrict && may_be_private) rules_.private_files.push_back(mark);
      }
    };
    for (const auto& layer : policy_.layers()) {
      for (const auto& [label, at] : layer->labels)
        add(*layer, label.files, Effect::kLabel, Access::kRead, policy_.labels().given_by(*layer, label));
    }
    for (const ActiveRestriction& rule : policy_.labels().restrictions()) {
      add(*rule.layer, rule.written->write, Effect::kRestrict, Access::kWrite, rule.bit);
      add(*rule.layer, rule.written->exec, Effect::kRestrict, Access::kExec, rule.bit);
    }
    for (const auto& [glob, at] : runtime_layer().write) rules_.host.push_back({glob, Effect::kUnrestricted});
    // Only the cell writes there, as the guest looks, and the kernel's hooks cannot tell the two apart.
    for (const char* folder : {"/etc", "/proc"})
      rules_.private_files.push_back({Glob::literal(folder), Effect::kUnrestricted});
  }

  void add_secrets(const Layer& layer) {
    for (const auto& [rule, at] : layer.network_allow) {
      if (!rule.secret) continue;
      const std::string& file = rule.secret->file;
      const Resolved resolved = resolver_.resolve(file);
      const std::string attempt = "cannot use the secret " + file + " (" + layer.rule(at) + "): ";
      if (const auto problem = suspect_link(resolved)) throw Error(attempt + *problem);
      // Otherwise a policy could send any denied file to a host that it names.
      for (const PathRule& denial : rules_.host) {
        if (layer.bounds() || denial.effect != Effect::kDeny || denial.access != Access::kRead) continue;
        if (!denial.layer || denial.layer->role != Role::kCeiling || !denial.applies_to(resolved.path))
          continue;
        const auto names_file = [&](const auto& other) {
          return other.value.secret && other.value.secret->file == file;
        };
        if (std::ranges::any_of(denial.layer->network_allow, names_file)) continue;
        throw Error(attempt + denial.name + " denies the file; that ceiling has to name it as a secret too");
      }
      protect(file, Access::kRead);
    }
    if (!layer.expired) return;
    for (const auto& [rule, at] : layer.expired->network_allow) {
      if (rule.secret) protect(rule.secret->file, Access::kRead);
    }
  }

  const Policy& policy_;
  const Grants& grants_;
  Purpose purpose_;
  LinkResolver resolver_;
  std::string workspace_;  // resolved; empty if the request has none
  std::optional<MountTable> mount_table_;
  Trees writable_;
  Trees once_writable_;  // by grants that have expired; the links that actions left there remain
  std::map<std::string, std::string> mounts_;  // by guest name
  std::set<std::string> writable_mounts_;
  PathRules rules_;
};

}  // namespace

PathRules gather_path_rules(const Policy& policy, const Grants& grants, Purpose purpose) {
  return Gatherer(policy, grants, purpose).gather();
}

const LocatedList<Glob>& bound_of(const Layer& layer, Access access) {
  return access == Access::kRead ? layer.read : access == Access::kWrite ? layer.write : layer.exec_allow;
}

std::vector<Glob> beneath_guest_name(const Glob& glob, std::string_view guest) {
  std::vector<Glob> rests = glob.beneath(guest);
  if (glob.starts_anywhere()) std::erase(rests, glob);
  return rests;
}

}  // namespace cordon::policy
