// Every file and exec rule that binds an action, restated over resolved host paths.
#pragma once

#include <string>
#include <vector>

#include "userspace/policy/compile.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {

enum class Access { kRead, kWrite, kExec };
inline constexpr Access kAccesses[] = {Access::kRead, Access::kWrite, Access::kExec};

enum class Effect {
  kDeny,     // refuses its access; refusing read refuses all three
  kGrant,    // gives its access and read, within the ceilings' bounds
  kRuntime,  // the same, whatever the bounds
  kBound,    // lies within its layer's bound on the access
  kAbsent,
  kNoLink,
  kLabel,         // gives the labels in `bits`
  kRestrict,      // the restrictions in `bits` close its access
  kUnrestricted,  // the likes of /dev/null, which carry nothing anywhere
};

// One spelling of a file or exec rule. A rule has several where links or mounts give its files more names.
struct PathRule {
  Glob glob;
  Effect effect = Effect::kDeny;
  Access access = Access::kRead;
  std::string name;              // as a verdict cites it
  const Layer* layer = nullptr;  // null for a rule that no file holds
  SourcePosition at;
  bool exact = false;  // it does not cover what lies beneath a match
  unsigned bits = 0;

  bool is_trial() const { return layer && layer->role == Role::kTrial; }
  bool grants() const { return effect == Effect::kGrant || effect == Effect::kRuntime; }
  bool applies_to(std::string_view path) const { return exact ? glob.matches(path) : glob.covers(path); }
};

// Access that was asked for by name, so that a policy that forbids it is an error and not a later surprise.
struct Demand {
  std::string what;
  std::string path;
  Access access;
};

// All that the path tables are built from.
struct PathRules {
  std::vector<PathRule> host;
  std::vector<PathRule> private_files;
  std::vector<vmm::Mount> mounts;
  std::vector<Demand> demands;
  std::vector<Diagnostic> warnings;
};

enum class Purpose {
  kRun,
  kInspect,  // perhaps on another machine, so a mount's folder may be missing
  kTest,     // as kInspect, and every path that a question names is taken to exist on the host
  kReplay,   // as kInspect; a request's folder may be missing too, and an --output may be added later
  kCompare,  // as kInspect, and the policy's own files get no rule, since two policies differ in those
};

// With Purpose::kCompare, a workspace that stands for any one that the ceilings admit.
inline constexpr const char* kAnyWorkspace = "/${workspace}";

// Throws Error.
PathRules gather_path_rules(const Policy& policy, const Grants& grants, Purpose purpose);

// The list of a ceiling that bounds `access`, if it is set.
const LocatedList<Glob>& bound_of(const Layer& layer, Access access);

// What a deny or exec rule says of the files mounted at `guest`, beyond what it says of their host names.
std::vector<Glob> beneath_guest_name(const Glob& glob, std::string_view guest);

}  // namespace cordon::policy
