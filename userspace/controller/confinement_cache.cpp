#include "userspace/controller/confinement_cache.hpp"

#include <algorithm>

namespace cordon::controller {
namespace {

using CompiledPointer = std::shared_ptr<const policy::Compiled>;

constexpr std::size_t kMostConfinements = 32;
constexpr std::chrono::minutes kIdleConfinementLifetime{2};
constexpr std::chrono::milliseconds kLongestCompileOnTheLoop{4};

bool same_effect(const policy::Compiled& left, const policy::Compiled& right) {
  const auto mount = [](const vmm::Mount& of) { return std::tie(of.host, of.guest, of.writable); };
  const auto root = [](const vmm::Root& of) { return std::tie(of.path, of.writable); };
  return left.words == right.words && std::ranges::equal(left.mounts, right.mounts, {}, mount, mount) &&
         std::ranges::equal(left.roots, right.roots, {}, root, root);
}

// The request's folders were opened with the caller's rights under these very names. Throws Error.
std::pair<CompiledPointer, Clock::duration> compile_timed(std::shared_ptr<const policy::Policy> policy,
                                                          const policy::Grants& grants) {
  const Clock::time_point began = Clock::now();
  CompiledPointer compiled = policy::compile(std::move(policy), grants);
  for (const vmm::Mount& mount : compiled->mounts) {
    const std::string& opened = mount.guest == "/input" ? grants.input : grants.output;
    if ((mount.guest == "/input" || mount.guest == "/output") && !opened.empty() && mount.host != opened)
      throw Error("the folder " + opened + " moved while the action was being set up");
  }
  return {std::move(compiled), Clock::now() - began};
}

}  // namespace

std::shared_ptr<const Confinement> ConfinementCache::find(const policy::Policy& policy,
                                                          const policy::Grants& grants) {
  const auto kept = kept_.find({policy.sha256(), grants});
  if (kept == kept_.end()) return nullptr;
  kept->second.used = Clock::now();
  return kept->second.confinement;
}

void ConfinementCache::compile(const std::shared_ptr<const policy::Policy>& policy,
                               const policy::Grants& grants, Worker& worker, Done done) {
  // A request's folders are resolved afresh, but its program's links and #! line may have changed unseen.
  const bool may_share = grants.program.empty();
  const std::pair job(&worker, Key(policy->sha256(), grants));
  if (const auto earlier = compiling_.find(job); earlier != compiling_.end())
    return earlier->second->push_back(std::move(done));
  const auto waiting = std::make_shared<std::vector<Done>>(1, std::move(done));
  if (may_share) compiling_.emplace(job, waiting);

  const auto work = [policy, all = protecting(grants)] { return compile_timed(policy, all); };
  const auto deliver = [this, job, waiting, may_share, paths = services_.protected_paths](auto&& outcome) {
    compiling_.erase(job);
    const auto made = expect_from([&] {
      auto [compiled, time] = outcome();
      auto confinement = services_.enforcement.prepare(std::move(compiled));
      if (may_share && paths == services_.protected_paths) {
        if (kept_.size() >= kMostConfinements)
          kept_.erase(
              std::ranges::min_element(kept_, {}, [](const auto& entry) { return entry.second.used; }));
        kept_[job.second] = {confinement, time, Clock::now()};
      }
      return confinement;
    });
    for (const Done& each : *waiting) each(made);
  };
  worker.compute_if(!compiles_quickly(*policy), work, deliver);
}

// A request's grants add little to the time that the policy itself takes.
bool ConfinementCache::compiles_quickly(const policy::Policy& policy) const {
  return std::ranges::any_of(kept_, [&](const auto& entry) {
    return entry.first.first == policy.sha256() && entry.second.compile_time < kLongestCompileOnTheLoop;
  });
}

policy::Grants ConfinementCache::protecting(policy::Grants grants) const {
  grants.protected_paths = services_.protected_paths;
  return grants;
}

void ConfinementCache::reset(const std::shared_ptr<const policy::Policy>& standing) {
  kept_.clear();
  standing_ = {standing->sha256(), {}};
  compile(standing, {}, services_.worker_for({Caller::self()}), [](auto&&) {});
}

void ConfinementCache::maintain() {
  std::erase_if(kept_, [&](const auto& entry) {
    return entry.first != standing_ && Clock::now() - entry.second.used > kIdleConfinementLifetime;
  });
  for (const auto& [key, kept] : kept_) recheck(key, kept.confinement->compiled);
}

// The tables hold resolved paths, so they go stale when a granted folder appears or a link changes.
void ConfinementCache::recheck(const Key& key, const CompiledPointer& compiled) {
  const auto is_current = [compiled, grants = protecting(key.second)] {
    try {
      return same_effect(*policy::compile(compiled->policy, grants), *compiled);
    } catch (const std::exception&) {
      return false;  // the next request compiles again, and reports the cause
    }
  };
  services_.housekeeper.compute(is_current, [this, key](auto&& current) {
    if (!current()) kept_.erase(key);
  });
}

}  // namespace cordon::controller
