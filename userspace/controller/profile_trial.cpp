#include "userspace/controller/profile_trial.hpp"

namespace cordon::controller {

ProfileTrial::ProfileTrial(Services& services, const Profiles& profiles, const Profiles* proven,
                           std::shared_ptr<Pool> standing, Done done)
    : services_(services), done_(std::move(done)), start_(services.io) {
  for (const auto& [name, profile] : profiles.all()) {
    if (&profile == &profiles.fallback() || (proven && proven->has(*profile.policy))) continue;
    // Never as a local user, who could kill the cell and so keep a new ceiling out.
    const std::optional<Caller> caller =
        profile.admits({Caller::self()}) ? Caller::self() : profile.settings.remote_caller;
    if (caller) untried_.push_back({name, {*caller, profile.policy, &kPythonRuntime}});
  }
  standing ? wait_for(std::move(standing), "") : start_.set({}, [this] { try_next(); });
}

void ProfileTrial::wait_for(std::shared_ptr<Pool> pool, const std::string& name) {
  pool_ = std::move(pool);
  pool_->when_settled([this, name, alive = std::weak_ptr(alive_)](const Expected<>& filled) {
    if (alive.expired()) return;
    if (filled) return try_next();
    std::exchange(done_, {})(Error((name.empty() ? "" : "profile " + name + ": ") + filled.error()));
  });
}

void ProfileTrial::try_next() {
  pool_.reset();
  if (untried_.empty()) return std::exchange(done_, {})({});
  const Candidate next = std::move(untried_.front());
  untried_.pop_front();
  wait_for(Pool::open(services_, next.recipe, 1), next.name);
}

}  // namespace cordon::controller
