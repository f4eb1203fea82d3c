#include "userspace/controller/planner.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <sstream>

namespace cordon::controller {
namespace {

constexpr std::chrono::seconds kMaintenancePause{2};
constexpr std::chrono::minutes kIdlePoolLifetime{10};
constexpr std::size_t kMostCeilingBytesOnTheLoop = 4096;

std::chrono::milliseconds timeout_for(const Origin& origin, const policy::Policy& policy,
                                      std::optional<double> seconds) {
  constexpr double kLongestSeconds = 1e9;
  if (!seconds) return policy.limits().timeout;
  if (!(*seconds > 0)) throw Error("the timeout must be more than 0 seconds");
  const std::chrono::milliseconds wanted(std::lround(std::ceil(std::min(*seconds, kLongestSeconds) * 1000)));
  return origin.owns_policy ? policy.bounded_timeout(wanted) : std::min(wanted, policy.limits().timeout);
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

// Throws Error unless the tables already allow what `grants` would add.
void require_granted(const policy::Compiled& compiled, const policy::Grants& grants) {
  const cordon_tables tables = compiled.tables();
  const auto require = [&](const std::string& folder, cordon_operation operation, const std::string& verb) {
    if (folder.empty()) return;
    const unsigned state = cordon_walk(&tables, cordon_start(&tables, 0), folder);
    if (!cordon_decide_path(&tables, state, operation, 1).allowed)
      throw Error("the profile does not let actions " + verb + " " + folder +
                  ", and a request cannot widen it");
  };
  require(grants.input, CORDON_OP_LIST, "read");
  require(grants.output, CORDON_OP_WRITE, "write");
  for (const std::string& folder : grants.readable) require(folder, CORDON_OP_LIST, "read");
}

}  // namespace

Planner::Planner(Services& services, std::size_t ready_cells)
    : services_(services), ready_cells_(ready_cells), confinements_(services), maintenance_(services.io) {
  // A controller of one action keeps nothing for later.
  if (services.serves_many) maintenance_.set(kMaintenancePause, [this] { maintain(); });
}

void Planner::plan(const Origin& origin, const Profile& profile, const ActionRequest& request, Done done) {
  const auto draft =
      std::make_shared<Draft>(Draft{.origin = origin,
                                    .may_grant = profile.settings.request_grants && origin.principal.empty(),
                                    .is_program = request.is_program,
                                    .timeout = request.timeout,
                                    .named = {.input = request.input, .output = request.output},
                                    .done = std::move(done)});
  if (!request.working_directory.empty()) draft->named.readable = {request.working_directory};
  if (request.is_program) draft->named.program = request.argv.at(0);

  auto narrow = [policy = profile.policy, ceilings = request.ceilings]() mutable {
    for (const std::string& ceiling : ceilings) policy = policy::narrow(*policy, ceiling);
    return policy;
  };
  const auto go_on = [this, draft](auto&& narrowed) {
    try {
      draft->plan.policy = narrowed();
      resolve(*draft);
    } catch (const std::exception& error) {
      return draft->done({}, error.what());
    }
    check_grants(draft);
  };
  std::size_t bytes = 0;
  for (const std::string& ceiling : request.ceilings) bytes += ceiling.size();
  if (bytes <= kMostCeilingBytesOnTheLoop) return go_on(narrow);
  services_.worker_for(origin).compute(std::move(narrow), go_on);
}

// Throws Error.
void Planner::resolve(Draft& draft) {
  const Caller& caller = draft.origin.caller;
  const policy::Grants& named = draft.named;
  Plan& plan = draft.plan;
  plan.timeout = timeout_for(draft.origin, *plan.policy, draft.timeout);
  if (!named.input.empty()) draft.grants.input = open_folder_as(caller, named.input, "input").path;
  if (!named.output.empty()) {
    HostFolder output = open_folder_as(caller, named.output, "output");
    draft.grants.output = output.path;
    plan.output = std::make_shared<OutputFolder>(caller, std::move(output.fd), OutputFolder::Kind::kHost);
  }
  if (!named.readable.empty()) {
    plan.working_directory = open_folder_as(caller, named.readable.front(), "working").path;
    draft.grants.readable = {plan.working_directory};
  }
  if (draft.is_program && draft.may_grant) draft.grants.program = find_program(caller, named.program);
}

void Planner::check_grants(const DraftPointer& draft) {
  if (draft->may_grant || draft->grants == policy::Grants()) return confine(draft);
  with_confinement(draft, {}, [this, draft](const std::shared_ptr<const Confinement>& alone) {
    try {
      require_granted(*alone->compiled, draft->grants);
    } catch (const Error& error) {
      return draft->done({}, error.what());
    }
    confine(draft);
  });
}

void Planner::confine(const DraftPointer& draft) {
  const auto find_pool = [this, draft] {
    const Pool::Kind kind = draft->is_program ? Pool::Kind::kProgram : Pool::Kind::kPython;
    Plan& plan = draft->plan;
    plan.pool = pool_for({draft->origin.caller, plan.policy->sha256(), kind}, plan.policy);
  };
  // The one cell of a controller of one action gets ready while the policy compiles. Elsewhere a policy that
  // does not compile must not take the place of a pool that works.
  if (!services_.serves_many) find_pool();
  with_confinement(draft, draft->grants, [draft, find_pool](std::shared_ptr<const Confinement> confinement) {
    if (!draft->plan.pool) find_pool();
    draft->plan.confinement = std::move(confinement);
    draft->done(std::move(draft->plan), "");
  });
}

template <typename Next>
void Planner::with_confinement(const DraftPointer& draft, const policy::Grants& grants, Next next) {
  if (auto kept = confinements_.find(*draft->plan.policy, grants)) return next(std::move(kept));
  confinements_.compile(draft->plan.policy, grants, services_.worker_for(draft->origin),
                        [draft, next](std::shared_ptr<const Confinement> made, const std::string& failure) {
                          made ? next(std::move(made)) : draft->done({}, failure);
                        });
}

std::shared_ptr<Pool> Planner::pool_for(const PoolKey& key, const PolicyPointer& policy) {
  auto kept = pools_.find(key);
  if (kept == pools_.end()) make_room(pools_);
  if (kept == pools_.end() || !kept->second.pool->failure().empty())
    kept = pools_.insert_or_assign(key, KeptPool{new_pool(key, policy)}).first;
  kept->second.used = Clock::now();
  return kept->second.pool;
}

std::shared_ptr<Pool> Planner::new_pool(const PoolKey& key, const PolicyPointer& policy) {
  return Pool::open(services_, key.caller, policy, key.kind, ready_cells_);
}

void Planner::reset(const std::shared_ptr<Pool>& standing, std::size_t ready_cells) {
  ready_cells_ = ready_cells;
  standing_pool_ = {Caller::self(), standing->policy()->sha256()};
  pools_ = {{standing_pool_, {.pool = standing, .used = Clock::now()}}};
  confinements_.clear();
  confinements_.compile(standing->policy(), {}, services_.worker_for({Caller::self()}), [](auto&&...) {});
}

std::size_t Planner::ready_cells() const {
  std::size_t count = 0;
  for (const auto& [key, kept] : pools_) count += kept.pool->ready_cells();
  return count;
}

void Planner::maintain() {
  const Clock::time_point began = Clock::now();
  std::erase_if(pools_, [&](const auto& entry) {
    return entry.first != standing_pool_ && began - entry.second.used > kIdlePoolLifetime;
  });
  for (auto& [key, kept] : pools_) recheck_pool(key, kept);
  confinements_.maintain(standing_pool_.policy_sha256);
  // However large the policies, the housekeeper rests most of the time.
  const auto rest = [this, began] {
    maintenance_.set(std::max<Clock::duration>(kMaintenancePause, 20 * (Clock::now() - began)),
                     [this] { maintain(); });
  };
  services_.housekeeper.run([] {}, rest);
}

void Planner::recheck_pool(const PoolKey& key, KeptPool& kept) {
  if (kept.successor && (kept.successor->ready_cells() > 0 || !kept.successor->failure().empty()))
    kept.pool = std::exchange(kept.successor, nullptr);
  const std::shared_ptr<const Template> current = kept.pool->current_template();
  if (!current) return;
  if (current->is_old() && !kept.successor) kept.successor = new_pool(key, kept.pool->policy());

  services_.housekeeper.compute(
      [current] { return current->dependencies_changed(); },
      [this, key, current](auto&& changed) {
        const auto found = pools_.find(key);
        if (changed() && found != pools_.end() && found->second.pool->current_template() == current)
          found->second.pool = new_pool(key, found->second.pool->policy());
      });
}

}  // namespace cordon::controller
