#include "userspace/controller/controller.hpp"

#include <algorithm>
#include <list>
#include <set>

#include "userspace/common/json.hpp"
#include "userspace/controller/action.hpp"
#include "userspace/controller/admission.hpp"
#include "userspace/controller/caller_policies.hpp"
#include "userspace/controller/expiry.hpp"
#include "userspace/controller/judgement.hpp"
#include "userspace/controller/planner.hpp"
#include "userspace/controller/reloader.hpp"
#include "userspace/controller/request_faults.hpp"
#include "userspace/controller/sessions.hpp"

namespace cordon::controller {
namespace {

// Only root can give a cell other groups than its own, and a user's groups differ between its sessions.
Origin as_it_can_run(Origin origin) {
  if (origin.caller.uid == Caller::self().uid && origin.caller.uid != 0) origin.caller = Caller::self();
  return origin;
}

bool may_manage(const Caller& caller, const Job& job) {
  return caller.uid == 0 || caller.uid == Caller::self().uid || caller.uid == job.context().uid;
}

// What a caller holds of an action, which may outlive it.
class ActionHandle final : public RunningAction {
 public:
  ActionHandle(IoContext& io, const std::shared_ptr<Action>& action)
      : io_(io), id_(action->context().action_id), action_(action) {}

  std::string id() const override { return id_; }

  void cancel() override {
    if (const auto action = action_.lock()) action->cancel("the caller cancelled the action");
  }

  void send_input(std::string bytes, std::function<void(bool)> sent) override {
    if (const auto action = action_.lock()) return action->input().send(std::move(bytes), std::move(sent));
    defer(io_, [sent = std::move(sent)] { sent(false); });
  }

  void resize(vmm::TerminalSize size) override {
    if (const auto action = action_.lock()) action->resize(size);
  }

 private:
  IoContext& io_;
  std::string id_;
  std::weak_ptr<Action> action_;
};

}  // namespace

// Owns every action, from the queue to its end, and the parts that actions share.
class Controller::State {
 public:
  State(IoContext& io, const Settings& settings, Profiles profiles)
      : services(io, settings),
        pools(services, settings.ready_cells),
        confinements(services),
        caller_policies(services),
        planner(services, pools, confinements),
        reloader(services, pools, confinements, std::move(profiles), settings.ready_cells),
        admission(settings.capacity),
        sessions(services, pools, settings.capacity, [this] { report_if_drained(); }) {}

  ~State() {
    for (const auto& [id, action] : actions) action->abandon();
    sessions.abandon();
  }

  std::shared_ptr<Action> accept(Origin origin, ActionRequest request, ActionEvents events) {
    Action::Hooks hooks{[this](const Action& answered) { release(answered); },
                        [this](const Action& gone) { forget(gone); }};
    auto action = std::make_shared<Action>(services, std::move(origin), std::move(request), std::move(events),
                                           std::move(hooks));
    const std::string& id = action->context().action_id;
    actions.emplace(id, action);
    if (draining) {
      action->end(Ending::refused("busy: the controller is shutting down", Refusal::Cause::kBusy));
    } else if (const char* fault = find_fault(action->origin(), action->request())) {
      action->end(Ending::refused(fault, Refusal::Cause::kInvalid));
    } else if (!action->request().session.empty() && !services.serves_many) {
      action->end(Ending::refused(
          "a session needs a controller that outlasts the action: start `cordon serve`, and give --socket",
          Refusal::Cause::kInvalid));
    } else {
      admission.enqueue(action->origin().name(), id);
      admitted_.insert(id);
      advance();
    }
    return action;
  }

  void judge(Origin origin, HostCall call, Judgement::Done done) {
    const auto place = judgements_.emplace(judgements_.end());
    Judgement& judgement = *(*place = std::make_shared<Judgement>(
                                 services, std::move(origin), std::move(call),
                                 [this, place, done = std::move(done)](Expected<HostVerdict> verdict) {
                                   judgements_.erase(place);
                                   done(std::move(verdict));
                                 }));
    if (const char* fault = find_fault(judgement.origin(), judgement.request()))
      return judgement.refuse(fault);
    launch(judgement);
  }

  void advance() {
    while (const std::optional<std::string> id = admission.next()) launch(actions.at(*id));
    while (const std::optional<std::string> id = admission.overflow()) {
      admitted_.erase(*id);
      actions.at(*id)->end(
          Ending::refused("busy: the queue is full; try again shortly", Refusal::Cause::kBusy));
    }
  }

  void report_if_drained() {
    if (drained && actions.empty() && sessions.empty()) defer(services.io, std::exchange(drained, {}));
  }

  Services services;
  Pools pools;
  ConfinementCache confinements;
  CallerPolicies caller_policies;
  Planner planner;
  Reloader reloader;
  Admission admission;
  Sessions sessions;
  std::map<std::string, std::shared_ptr<Action>> actions;  // by id, and so by age
  bool draining = false;
  std::function<void()> drained;

 private:
  void launch(const std::shared_ptr<Action>& action) {
    expiry_.catch_up();
    if (action->has_ended()) return;
    if (const auto session = sessions.find(action->origin(), action->request().session))
      action->inherit(session->terms());
    const Profile* profile = nullptr;
    try {
      profile = &reloader.profiles().choose(action->origin(), action->request().profile);
    } catch (const Error& error) {
      return action->end(Ending::refused(error.what(), Refusal::Cause::kInvalid));
    }
    auto today =
        caller_policies.find(profile->policy, action->origin().caller, !action->request().ceilings.empty());
    if (!today) return launch_when_prepared(action, profile->policy);
    planner.plan(action->origin(), profile->settings, std::move(today), action->request(),
                 [this, weak = std::weak_ptr(action), files = profile->files,
                  policy = profile->policy](Expected<Plan> plan) {
                   const auto planned = weak.lock();
                   if (!planned || planned->has_ended()) return;
                   // A session must not begin under a policy that was replaced while this was planned.
                   if (!planned->request().session.empty() && !is_in_force(*planned, *policy))
                     return launch(planned);
                   if (plan && plan.value().policy->is_outdated()) return launch(planned);
                   plan ? run(*planned, std::move(plan.value()), *files, *policy)
                        : planned->end(Ending::refused(plan.error(), Refusal::Cause::kInvalid));
                 });
  }

  // A judgement lives until it has answered, so the callbacks may refer to it.
  void launch(Judgement& judgement) {
    const Profile* profile = nullptr;
    try {
      expiry_.catch_up();
      profile = &reloader.profiles().choose(judgement.origin(), judgement.request().profile);
    } catch (const Error& error) {
      return judgement.refuse(error.what());
    }
    const auto today = caller_policies.find(profile->policy, judgement.origin().caller,
                                            !judgement.request().ceilings.empty());
    if (!today) {
      return caller_policies.prepare(profile->policy, judgement.origin(),
                                     [this, &judgement](const auto& prepared) {
                                       prepared ? launch(judgement) : judgement.refuse(prepared.error());
                                     });
    }
    planner.plan(judgement.origin(), profile->settings, today, judgement.request(),
                 [this, &judgement, today, files = profile->files](Expected<Plan> plan) {
                   const auto session = sessions.find(judgement.origin(), judgement.request().session);
                   try {
                     keep_policy(*plan.value().policy, judgement.request().profile, *files);
                     if (session) session->terms().require_same(judgement.request());
                   } catch (const Error& error) {
                     return judgement.refuse(error.what());
                   }
                   const ActionLabels* labels = session ? session->labels() : nullptr;
                   judgement.judge(plan.value(), today, labels ? labels->of_cell() : nullptr);
                 });
  }

  void launch_when_prepared(const std::shared_ptr<Action>& action, const CallerPolicies::Pointer& loaded) {
    caller_policies.prepare(
        loaded, action->origin(), [this, weak = std::weak_ptr(action)](const auto& prepared) {
          const auto waiting = weak.lock();
          if (!waiting || waiting->has_ended()) return;
          prepared ? launch(waiting)
                   : waiting->end(Ending::refused(prepared.error(), Refusal::Cause::kInvalid));
        });
  }

  // An action that has ended may have left processes in its session.
  std::vector<ExpiryWatch::Holder> grant_holders() const {
    std::vector<ExpiryWatch::Holder> holders;
    for (const auto& session : sessions.lasting())
      holders.push_back(
          {session->confinement()->compiled, [session](const std::string& why) { session->close(why); }});
    for (const auto& [id, action] : actions) {
      if (!action->confinement() || (action->has_ended() && action->request().session.empty())) continue;
      holders.push_back(
          {action->confinement()->compiled, [held = action](const std::string& why) { held->revoke(why); }});
    }
    return holders;
  }

  bool is_in_force(const Action& action, const policy::Policy& policy) const try {
    return reloader.profiles().choose(action.origin(), action.request().profile).policy.get() == &policy;
  } catch (const Error&) {
    return false;
  }

  // Throws Error.
  void keep_policy(const policy::Policy& policy, const std::string& profile,
                   const std::vector<std::string>& files) {
    if (policy.sha256() == last_kept_policy_) return;
    if (services.log.keep_policy(policy.sha256(), policy.canonical_text()))
      log_policy(services.log, profile, files, policy);
    last_kept_policy_ = policy.sha256();
  }

  void run(Action& action, Plan plan, const std::vector<std::string>& files,
           const policy::Policy& of_profile) {
    try {
      expiry_.watch(*plan.policy);
      keep_policy(*plan.policy, action.request().profile, files);
    } catch (const Error& error) {
      return action.end(Ending::refused(error.what()));
    }
    if (action.request().session.empty()) return action.run(std::move(plan));
    try {
      sessions.run(action, std::move(plan), of_profile);
    } catch (const Error& error) {
      return action.end(Ending::refused(error.what(), Refusal::Cause::kInvalid));
    }
    if (draining) sessions.close_when_idle();
  }

  void release(const Action& action) {
    const std::string& id = action.context().action_id;
    if (admitted_.erase(id)) admission.remove(action.origin().name(), id);
    advance();
  }

  void forget(const Action& action) {
    actions.erase(actions.find(action.context().action_id));
    report_if_drained();
  }

  std::set<std::string> admitted_;  // those that `admission` counts
  std::string last_kept_policy_;
  std::list<std::shared_ptr<Judgement>> judgements_;  // each until it has answered
  ExpiryWatch expiry_{services.io, [this] { return grant_holders(); }};
};

// The policies load first, so that a bad one is reported whatever else is wrong with the host.
Controller::Controller(IoContext& io, const Settings& settings)
    : state_(std::make_unique<State>(io, settings, Profiles(settings))) {}

Controller::~Controller() = default;

std::shared_ptr<RunningAction> Controller::start(ActionRequest request, ActionEvents events) {
  return start({.caller = Caller::self(), .owns_policy = true}, std::move(request), std::move(events));
}

std::shared_ptr<RunningAction> Controller::start(Origin origin, ActionRequest request, ActionEvents events) {
  return std::make_shared<ActionHandle>(
      state_->services.io,
      state_->accept(as_it_can_run(std::move(origin)), std::move(request), std::move(events)));
}

void Controller::judge(Origin origin, HostCall call, std::function<void(Expected<HostVerdict>)> done) {
  state_->judge(as_it_can_run(std::move(origin)), std::move(call), std::move(done));
}

void Controller::warm_up(Proven done) { state_->reloader.warm_up(std::move(done)); }

void Controller::reload(Settings settings, Proven done) {
  const Capacity capacity = settings.capacity;
  state_->reloader.reload(std::move(settings), [this, capacity, done = std::move(done)](Expected<> outcome) {
    if (outcome) {
      state_->admission.set_capacity(capacity);
      state_->sessions.set_capacity(capacity);
    }
    state_->sessions.close_outdated(state_->reloader.profiles());
    done(std::move(outcome));
    state_->advance();
  });
}

void Controller::bind_ceilings(Settings wanted, std::function<void()> bound) {
  abandon_reload();
  state_->reloader.bind_ceilings(std::move(wanted), [this, bound = std::move(bound)] {
    state_->sessions.close_outdated(state_->reloader.profiles());
    bound();
  });
}

void Controller::abandon_reload() { state_->reloader.abandon(); }

void Controller::note_failed_reload(const std::string& cause) { state_->reloader.note_failure(cause); }

void Controller::note_stale(std::vector<std::string> files) { state_->reloader.note_stale(std::move(files)); }

const Posture& Controller::posture() const { return state_->reloader.posture(); }

void Controller::drain(std::function<void()> drained) {
  state_->draining = true;
  state_->drained = std::move(drained);
  state_->sessions.close_when_idle();
  state_->report_if_drained();
}

std::vector<ActionSummary> Controller::list(const Caller& viewer) const {
  std::vector<ActionSummary> summaries;
  for (const auto& [id, action] : state_->actions) {
    if (action->has_ended() || !may_manage(viewer, *action)) continue;
    summaries.push_back({action->context(), action->request().runtime, action->has_started(),
                         std::chrono::duration<double>(action->age()).count(), action->pid(),
                         action->request().session});
  }
  return summaries;
}

std::vector<SessionSummary> Controller::list_sessions(const Caller& viewer) const {
  std::vector<SessionSummary> summaries;
  for (const auto& session : state_->sessions.lasting()) {
    if (may_manage(viewer, *session)) summaries.push_back(session->summary());
  }
  return summaries;
}

std::vector<SessionSummary> Controller::sessions(const Origin& origin) const {
  std::vector<SessionSummary> summaries;
  for (const auto& session : state_->sessions.lasting()) {
    if (session->origin().name() == origin.name()) summaries.push_back(session->summary());
  }
  return summaries;
}

bool Controller::close_session(const Origin& origin, const std::string& name) {
  const auto session = state_->sessions.find(origin, name);
  if (session) session->close("its caller closed it");
  return session != nullptr;
}

bool Controller::kill(const Caller& killer, const std::string& id) {
  for (const auto& session : state_->sessions.lasting()) {
    if (session->context().session_id != id || !may_manage(killer, *session)) continue;
    session->close("uid " + std::to_string(killer.uid) + " killed it");
    return true;
  }
  const auto found = state_->actions.find(id);
  if (found == state_->actions.end() || found->second->has_ended() || !may_manage(killer, *found->second))
    return false;
  found->second->cancel("uid " + std::to_string(killer.uid) + " killed the action");
  return true;
}

void Controller::cancel_all(const std::string& reason) {
  for (const auto& [id, action] : state_->actions) action->cancel(reason);
  for (const auto& session : state_->sessions.lasting()) session->close(reason);
}

Load Controller::load() const {
  return {state_->admission.running(), state_->admission.waiting(), state_->pools.ready_cells(),
          state_->draining, state_->sessions.size()};
}

audit::Log& Controller::log() { return state_->services.log; }

Worker& Controller::worker_for(const Origin& origin) { return state_->services.worker_for(origin); }

void Controller::find_policy(const Origin& origin, const std::string& profile, PolicyFound done) {
  auto loaded = expect_from([&] { return state_->reloader.profiles().choose(origin, profile).policy; });
  if (!loaded) return done(std::move(loaded));
  if (auto today = state_->caller_policies.find(loaded.value(), origin.caller)) return done(std::move(today));
  state_->caller_policies.prepare(loaded.value(), origin, std::move(done));
}

}  // namespace cordon::controller
