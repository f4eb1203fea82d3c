#include "userspace/controller/sessions.hpp"

#include <algorithm>

#include "userspace/controller/action.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kMostRemembered = 1024;

}  // namespace

std::shared_ptr<Session> Sessions::find(const Origin& origin, const std::string& name) const {
  const auto found = named_.find({origin.name(), name});
  return found == named_.end() || found->second->is_ending() ? nullptr : found->second;
}

void Sessions::run(Action& action, Plan plan, const policy::Policy& profile_policy) {
  const Origin& origin = action.origin();
  const ActionRequest& request = action.request();
  if (const auto session = find(origin, request.session)) {
    session->terms().require_same(request);
    if (session->origin().caller != origin.caller)
      throw Error("the session began with other groups than the caller has now; close it, or name another");
    return action.run(std::move(plan), session);
  }

  const policy::Limits& limits = plan.policy->limits();
  if (limits.session_idle.count() == 0) throw Error("the policy forbids sessions: limits.session_idle is 0s");
  if (const char* full = why_no_room(origin)) return action.end(Ending::refused(full, Refusal::Cause::kBusy));
  const auto pool =
      pools_.find_or_open({origin.caller, plan.policy, &kPythonRuntime},
                          request.ceilings.empty() ? Pools::Owner::kProfile : Pools::Owner::kRequest);
  std::shared_ptr<Session>& latest = named_[{origin.name(), request.session}];
  const auto session =
      std::make_shared<Session>(services_, action, plan, latest ? latest->take_legacy() : Session::Legacy(),
                                [this](Session& gone) { forget(gone); });
  latest = session;
  all_[session->context().session_id] = {session, profile_policy.files_sha256(), services_.protected_paths};
  action.run(std::move(plan), session);
  session->open(pool);
}

const char* Sessions::why_no_room(const Origin& origin) const {
  const std::vector<std::shared_ptr<Session>> sessions = lasting();
  const std::size_t own = std::ranges::count(sessions, origin.name(),
                                             [](const auto& session) { return session->origin().name(); });
  if (own >= capacity_.sessions_per_caller)
    return "busy: the caller has as many sessions as limits.sessions_per_caller allows; close one";
  if (sessions.size() >= capacity_.sessions)
    return "busy: the controller has as many sessions as limits.sessions allows";
  return nullptr;
}

void Sessions::close_outdated(const Profiles& profiles) {
  for (const auto& [id, kept] : all_) {
    Session& session = *kept.session;
    if (session.is_ending()) continue;
    try {
      const Profile& profile = profiles.choose(session.origin(), session.context().profile);
      if (profile.policy->files_sha256() != kept.profile_sha256)
        session.close("its policy or a ceiling changed");
      if (services_.protected_paths != kept.protected_paths)
        session.close("the controller has new secret files to keep from it");
    } catch (const Error& error) {
      session.close(error.what());
    }
  }
}

std::vector<std::shared_ptr<Session>> Sessions::lasting() const {
  std::vector<std::shared_ptr<Session>> sessions;
  for (const auto& [id, kept] : all_) {
    if (!kept.session->is_ending()) sessions.push_back(kept.session);
  }
  return sessions;
}

void Sessions::forget(Session& session) {
  const std::string id = session.context().session_id;
  ended_.emplace_back(Key(session.origin().name(), session.summary().name), id);
  if (ended_.size() > kMostRemembered) {
    const auto oldest = named_.find(ended_.front().first);
    if (oldest != named_.end() && oldest->second->context().session_id == ended_.front().second)
      named_.erase(oldest);
    ended_.pop_front();
  }
  all_.erase(id);
  if (all_.empty()) emptied_();
}

void Sessions::close_when_idle() {
  for (const auto& [id, kept] : all_) kept.session->close_when_idle();
}

void Sessions::abandon() {
  for (const auto& [id, kept] : all_) kept.session->abandon();
}

}  // namespace cordon::controller
