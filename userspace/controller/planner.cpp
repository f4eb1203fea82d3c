#include "userspace/controller/planner.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <sstream>

namespace cordon::controller {
namespace {

constexpr std::chrono::seconds kMaintenancePause{2};
constexpr std::chrono::minutes kIdlePoolLifetime{10};
constexpr std::chrono::minutes kIdleConfinementLifetime{2};
constexpr std::size_t kMostKept = 32;  // pools, and compiled policies

template <typename Map>
void make_room(Map& kept) {
  if (kept.size() >= kMostKept)
    kept.erase(std::ranges::min_element(kept, {}, [](const auto& entry) { return entry.second.used; }));
}

std::chrono::milliseconds timeout_for(const Origin& origin, const policy::Policy& policy,
                                      std::optional<double> seconds) {
  constexpr double kLongestSeconds = 1e9;
  if (!seconds) return policy.limits().timeout;
  if (!(*seconds > 0)) throw Error("the timeout must be more than 0 seconds");
  const std::chrono::milliseconds wanted(std::lround(std::ceil(std::min(*seconds, kLongestSeconds) * 1000)));
  return origin.owns_policy ? policy.bounded_timeout(wanted) : std::min(wanted, policy.limits().timeout);
}

bool same_effect(const policy::Compiled& left, const policy::Compiled& right) {
  const auto mount = [](const vmm::Mount& of) { return std::tie(of.host, of.guest, of.writable); };
  const auto root = [](const vmm::Root& of) { return std::tie(of.path, of.writable); };
  return left.words == right.words && std::ranges::equal(left.mounts, right.mounts, {}, mount, mount) &&
         std::ranges::equal(left.roots, right.roots, {}, root, root);
}

// The host path of a program, as the guest would find it.
std::string find_program(const Caller& caller, const std::string& name) {
  const CallerRights rights(caller);
  const auto may_run = [](const std::string& path) {
    return ::faccessat(AT_FDCWD, path.c_str(), R_OK | X_OK, AT_EACCESS) == 0;
  };
  if (name.starts_with('/')) {
    // A missing path may be the guest's name for a mounted file, which the compiler resolves.
    if (!may_run(name) && errno != ENOENT) throw_errno("run " + name);
    return name;
  }
  if (name.find('/') != std::string::npos) throw Error("cannot run " + name + ": the path must be absolute");
  for (const std::string& variable : vmm::guest_environment("")) {
    if (!variable.starts_with("PATH=")) continue;
    std::istringstream folders(variable.substr(variable.find('=') + 1));
    for (std::string folder; std::getline(folders, folder, ':');)
      if (may_run(folder + "/" + name)) return folder + "/" + name;
  }
  throw Error("cannot run " + name + ": no such program in PATH");
}

}  // namespace

Planner::Planner(Services& services, std::size_t ready_cells)
    : services_(services), ready_cells_(ready_cells), maintenance_(services.io) {
  maintenance_.set(kMaintenancePause, [this] { maintain(); });
}

Plan Planner::plan(const Origin& origin, const Profile& profile, const ActionRequest& request) {
  const Caller& caller = origin.caller;
  Plan plan{profile.policy};
  for (const std::string& ceiling : request.ceilings) plan.policy = policy::narrow(*plan.policy, ceiling);
  plan.timeout = timeout_for(origin, *plan.policy, request.timeout);
  services_.enforcement.enforcers_for(*plan.policy);

  policy::Grants grants;
  if (!request.input.empty()) grants.input = open_folder_as(caller, request.input, "input").path;
  if (!request.output.empty()) {
    HostFolder output = open_folder_as(caller, request.output, "output");
    grants.output = output.path;
    plan.output_folder = std::move(output.fd);
  }
  if (!request.working_directory.empty()) {
    plan.working_directory = open_folder_as(caller, request.working_directory, "working").path;
    grants.readable = {plan.working_directory};
  }
  if (!profile.settings.request_grants || !origin.principal.empty()) {
    require_granted(plan.policy, grants);
  } else if (request.is_program) {
    grants.program = find_program(caller, request.argv.at(0));
  }

  // The pool comes first, so that a new cell gets ready while the policy compiles.
  const Pool::Kind kind = request.is_program ? Pool::Kind::kProgram : Pool::Kind::kPython;
  plan.pool = pool_for({caller, plan.policy->sha256(), kind}, plan.policy);
  plan.confinement = confinement_for(plan.policy, std::move(grants));
  return plan;
}

void Planner::require_granted(const PolicyPointer& policy, const policy::Grants& grants) {
  const auto require = [&](const std::string& folder, cordon_operation operation, const std::string& verb) {
    if (folder.empty()) return;
    const auto confinement = confinement_for(policy, {});
    const cordon_tables tables = confinement->compiled->tables();
    const unsigned state = cordon_walk(&tables, cordon_start(&tables, 0), folder);
    if (!cordon_decide_path(&tables, state, operation, 1).allowed)
      throw Error("the profile does not let actions " + verb + " " + folder +
                  ", and a request cannot widen it");
  };
  require(grants.input, CORDON_OP_LIST, "read");
  require(grants.output, CORDON_OP_WRITE, "write");
  for (const std::string& folder : grants.readable) require(folder, CORDON_OP_LIST, "read");
}

std::shared_ptr<const Confinement> Planner::confinement_for(const PolicyPointer& policy,
                                                            policy::Grants grants) {
  grants.protected_paths = services_.protected_paths;
  const ConfinementKey key{policy->sha256(), grants};
  if (const auto kept = confinements_.find(key); kept != confinements_.end()) {
    kept->second.used = Clock::now();
    return kept->second.confinement;
  }
  auto confinement = services_.enforcement.prepare(policy::compile(policy, grants));
  for (const vmm::Mount& mount : confinement->compiled->mounts) {
    const std::string& opened = mount.guest == "/input" ? grants.input : grants.output;
    if ((mount.guest == "/input" || mount.guest == "/output") && !opened.empty() && mount.host != opened)
      throw Error("the folder " + opened + " moved while the action was being set up");
  }
  // A request's folders are resolved afresh, but its program's links and #! line may have changed unseen.
  if (grants.program.empty()) {
    make_room(confinements_);
    confinements_[key] = {confinement, Clock::now()};
  }
  return confinement;
}

std::shared_ptr<Pool> Planner::pool_for(const PoolKey& key, const PolicyPointer& policy) {
  if (!pools_.contains(key)) make_room(pools_);
  KeptPool& kept = pools_[key];
  if (!kept.pool || !kept.pool->failure().empty()) kept = {policy, new_pool(key, policy)};
  kept.used = Clock::now();
  return kept.pool;
}

std::shared_ptr<Pool> Planner::new_pool(const PoolKey& key, const PolicyPointer& policy) {
  auto pool = std::make_shared<Pool>(services_, key.caller, policy, key.kind, ready_cells_);
  pool->warm_up();
  return pool;
}

std::shared_ptr<Pool> Planner::reset(const PolicyPointer& policy, std::size_t ready_cells) {
  ready_cells_ = ready_cells;
  pools_.clear();
  confinements_.clear();
  standing_pool_ = {Caller::self(), policy->sha256()};
  confinement_for(policy, {});
  return pool_for(standing_pool_, policy);
}

std::size_t Planner::ready_cells() const {
  std::size_t count = 0;
  for (const auto& [key, kept] : pools_) count += kept.pool->ready_cells();
  return count;
}

void Planner::maintain() {
  const Clock::time_point began = Clock::now();
  const auto is_idle = [&](const auto& kept, Clock::duration lifetime) {
    return began - kept.used > lifetime;
  };
  std::erase_if(pools_, [&](const auto& entry) {
    return entry.first != standing_pool_ && is_idle(entry.second, kIdlePoolLifetime);
  });
  const ConfinementKey standing{standing_pool_.policy_sha256, {.protected_paths = services_.protected_paths}};
  std::erase_if(confinements_, [&](const auto& entry) {
    return entry.first != standing && is_idle(entry.second, kIdleConfinementLifetime);
  });
  if (ready_cells_ > 0) {
    for (auto& [key, kept] : pools_) recheck_pool(key, kept);
    for (const auto& [key, kept] : confinements_) recompile(key, kept.confinement->compiled->policy);
  }
  // The worker takes its jobs in order. However large the policies, it rests most of the time.
  services_.worker.run([] {},
                       [this, began] {
                         maintenance_.set(
                             std::max<Clock::duration>(kMaintenancePause, 20 * (Clock::now() - began)),
                             [this] { maintain(); });
                       });
}

void Planner::recheck_pool(const PoolKey& key, KeptPool& kept) {
  if (kept.successor && kept.successor->ready_cells() > 0) kept.pool = std::exchange(kept.successor, nullptr);
  if (kept.successor && !kept.successor->failure().empty())
    kept.pool = std::exchange(kept.successor, nullptr);
  const std::shared_ptr<const Template> current = kept.pool->current_template();
  if (!current) return;
  if (current->is_old() && !kept.successor) kept.successor = new_pool(key, kept.policy);

  const auto changed = std::make_shared<bool>();
  services_.worker.run(
      [current, changed] { *changed = current->dependencies_changed(); },
      [this, key, current, changed] {
        const auto found = pools_.find(key);
        if (*changed && found != pools_.end() && found->second.pool->current_template() == current)
          found->second.pool = new_pool(key, found->second.policy);
      });
}

// The tables hold resolved paths, so they go stale when a granted folder appears or a link changes.
void Planner::recompile(const ConfinementKey& key, const PolicyPointer& policy) {
  const auto fresh = std::make_shared<std::shared_ptr<const policy::Compiled>>();
  const auto compile = [policy, fresh, grants = key.second] {
    try {
      *fresh = policy::compile(policy, grants);
    } catch (const std::exception&) {
      // The next request compiles again, and reports the cause.
      fresh->reset();
    }
  };
  services_.worker.run(compile, [this, key, fresh] {
    const auto kept = confinements_.find(key);
    if (kept != confinements_.end() && !(*fresh && same_effect(**fresh, *kept->second.confinement->compiled)))
      confinements_.erase(kept);
  });
}

}  // namespace cordon::controller
