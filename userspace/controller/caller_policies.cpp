#include "userspace/controller/caller_policies.hpp"

namespace cordon::controller {
namespace {

// A user may be renamed, or get another home.
constexpr std::chrono::minutes kAccountLifetime{1};

}  // namespace

CallerPolicies::Pointer CallerPolicies::find(const Pointer& loaded, const Caller& caller,
                                             bool will_be_narrowed) const {
  const bool suits_caller =
      loaded->occasion().uid == caller.uid || (!loaded->is_personal() && !will_be_narrowed);
  if (suits_caller && !loaded->is_outdated()) return loaded;
  const auto found = kept_.find({loaded, caller.uid});
  if (found == kept_.end()) return nullptr;
  const auto& [policy, made] = found->second;
  return policy->is_outdated() || Clock::now() - made > kAccountLifetime ? nullptr : policy;
}

void CallerPolicies::prepare(const Pointer& loaded, const Origin& origin,
                             std::function<void(Expected<Pointer>)> done) {
  services_.worker_for(origin).compute_if(
      loaded->is_personal(), [loaded, uid = origin.caller.uid] { return loaded->on({uid}); },
      [this, loaded, done = std::move(done)](auto&& made) {
        done(expect_from([&] { return keep(loaded, made()); }));
      });
}

CallerPolicies::Pointer CallerPolicies::keep(const Pointer& loaded, Pointer policy) {
  const Clock::time_point now = Clock::now();
  std::erase_if(kept_, [&](const auto& entry) { return now - entry.second.made > kAccountLifetime; });
  kept_[{loaded, policy->occasion().uid}] = {policy, now};
  return policy;
}

}  // namespace cordon::controller
