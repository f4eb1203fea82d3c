#include "userspace/controller/controller.hpp"

#include <set>

#include "userspace/common/ids.hpp"
#include "userspace/common/json.hpp"
#include "userspace/controller/action.hpp"
#include "userspace/controller/admission.hpp"
#include "userspace/controller/planner.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kLongestCode = 16 << 20;
constexpr std::size_t kLongestLabel = 1024;
constexpr std::size_t kLongestArguments = 1 << 20;
constexpr std::size_t kMostRequestCeilings = 16;

// Null if there is none.
const char* find_fault(const Origin& origin, const ActionRequest& request) {
  if (request.code.size() > kLongestCode) return "the code is larger than the limit of 16 MiB";
  if (request.is_program && request.argv.empty()) return "no program is named";
  if (request.ceilings.size() > kMostRequestCeilings) return "a request may carry at most 16 ceilings";
  for (const std::string* label : {&request.tool_call_id, &request.agent, &request.conversation_id,
                                   &request.traceparent, &request.profile}) {
    if (label->size() > kLongestLabel) return "an id or name is longer than the limit of 1024 bytes";
  }
  std::string names = request.filename + request.input + request.output + request.working_directory;
  for (const std::string& argument : request.argv) names += argument + ' ';
  if (names.size() > kLongestArguments) return "the arguments are larger than the limit of 1 MiB";
  if (names.find('\0') != std::string::npos) return "a path or argument holds a NUL character";

  if (!origin.principal.empty() && !(request.input + request.output + request.working_directory).empty())
    return "a remote caller cannot name host paths";
  if (origin.caller.uid != Caller::self().uid && Caller::self().uid != 0)
    return "this controller runs only its own user's actions; a shared one must run as root";
  return nullptr;
}

bool may_manage(const Caller& caller, const Action& action) {
  return caller.uid == 0 || caller.uid == Caller::self().uid || caller.uid == action.context().uid;
}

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

 private:
  IoContext& io_;
  std::string id_;
  std::weak_ptr<Action> action_;
};

}  // namespace

class Controller::State {
 public:
  State(IoContext& io, const Settings& settings)
      : profiles(settings),
        services(io, settings),
        planner(services, settings.ready_cells),
        admission(settings.capacity),
        ready_cells(settings.ready_cells) {}

  ~State() {
    for (const auto& [id, action] : actions) action->abandon();
  }

  std::shared_ptr<Action> accept(Origin origin, ActionRequest request, ActionEvents events) {
    const std::string id = new_id();
    const std::string share = std::to_string(origin.caller.uid) + ":" + origin.principal;
    Action::Hooks hooks{[this, share, id] { release(share, id); }, [this, id] { forget(id); }};
    auto action = std::make_shared<Action>(services, id, std::move(origin), std::move(request),
                                           std::move(events), std::move(hooks));
    actions.emplace(id, action);
    if (draining) {
      action->refuse(Refusal::Cause::kBusy, "busy: the controller is shutting down");
    } else if (const char* fault = find_fault(action->origin(), action->request())) {
      action->refuse(Refusal::Cause::kInvalid, fault);
    } else {
      admission.enqueue(share, id);
      admitted_.insert(id);
      advance();
    }
    return action;
  }

  // Throws Error unless each profile can be enforced on this host.
  void prove(const Profiles& loaded) {
    for (const auto& [name, profile] : loaded.all())
      services.enforcement.prepare(
          policy::compile(profile.policy, {.protected_paths = services.protected_paths}));
  }

  void log_policies(const Profiles& loaded) {
    for (const auto& [name, profile] : loaded.all()) {
      services.log.keep_policy(profile.policy->sha256(), profile.policy->canonical_text());
      log_policy(name, profile, *profile.policy);
    }
  }

  void renew_pools(Warmed done) {
    const auto pool = planner.reset(profiles.fallback().policy, ready_cells);
    pool->when_settled([weak = std::weak_ptr(pool), done = std::move(done)] {
      const auto settled = weak.lock();
      done(settled ? settled->failure() : "");
    });
  }

  void advance() {
    while (const std::optional<std::string> id = admission.next()) launch(*actions.at(*id));
    while (const std::optional<std::string> id = admission.overflow()) {
      admitted_.erase(*id);
      Action& action = *actions.at(*id);
      if (!action.has_ended())
        action.refuse(Refusal::Cause::kBusy, "busy: the queue is full; try again shortly");
    }
  }

  void report_if_drained() {
    if (drained && actions.empty()) defer(services.io, std::exchange(drained, {}));
  }

  Profiles profiles;
  Services services;
  Planner planner;
  Admission admission;
  std::size_t ready_cells;
  std::map<std::string, std::shared_ptr<Action>> actions;  // by id, and so by age
  bool draining = false;
  std::function<void()> drained;

 private:
  void launch(Action& action) {
    if (action.has_ended()) return;
    Plan plan;
    try {
      const Profile& profile = profiles.choose(action.origin(), action.request().profile);
      plan = planner.plan(action.origin(), profile, action.request());
      keep_policy(action.request().profile, profile, *plan.policy);
    } catch (const std::exception& error) {
      return action.refuse(Refusal::Cause::kInvalid, error.what());
    }
    action.run(std::move(plan));
  }

  void keep_policy(const std::string& name, const Profile& profile, const policy::Policy& policy) {
    if (policy.sha256() == last_kept_policy_) return;
    if (services.log.keep_policy(policy.sha256(), policy.canonical_text())) log_policy(name, profile, policy);
    last_kept_policy_ = policy.sha256();
  }

  void log_policy(const std::string& name, const Profile& profile, const policy::Policy& policy) {
    std::vector<std::string> files = profile.settings.policies;
    files.insert(files.end(), profile.settings.ceilings.begin(), profile.settings.ceilings.end());
    Json fields = {{"policy_sha256", policy.sha256()}, {"files", files}, {"status", "ok"}};
    if (!name.empty()) fields["profile"] = name;
    services.log.append("policy_load", fields);
  }

  void release(const std::string& share, const std::string& id) {
    if (admitted_.erase(id)) admission.remove(share, id);
    advance();
  }

  void forget(const std::string& id) {
    actions.erase(id);
    report_if_drained();
  }

  std::set<std::string> admitted_;  // those that `admission` counts
  std::string last_kept_policy_;
};

Controller::Controller(IoContext& io, const Settings& settings)
    : state_(std::make_unique<State>(io, settings)) {}

Controller::~Controller() = default;

std::shared_ptr<RunningAction> Controller::start(ActionRequest request, ActionEvents events) {
  return start({.caller = Caller::self(), .owns_policy = true}, std::move(request), std::move(events));
}

std::shared_ptr<RunningAction> Controller::start(Origin origin, ActionRequest request, ActionEvents events) {
  // Only root can give a cell other groups than its own, and a user's groups differ between its sessions.
  if (origin.caller.uid == Caller::self().uid && origin.caller.uid != 0) origin.caller = Caller::self();
  return std::make_shared<ActionHandle>(
      state_->services.io, state_->accept(std::move(origin), std::move(request), std::move(events)));
}

void Controller::warm_up(Warmed done) {
  state_->prove(state_->profiles);
  state_->log_policies(state_->profiles);
  state_->renew_pools(std::move(done));
}

void Controller::reload(const Settings& settings, Warmed done) {
  Profiles loaded(settings);
  state_->services.protect(settings.secret_files);
  state_->prove(loaded);
  state_->services.egress.reconfigure(settings.network);
  state_->log_policies(loaded);
  state_->profiles = std::move(loaded);
  state_->ready_cells = settings.ready_cells;
  state_->admission.set_capacity(settings.capacity);
  state_->renew_pools(std::move(done));
  state_->advance();
}

void Controller::note_failed_reload(const std::string& cause) {
  log().append("policy_load", {{"policy_sha256", state_->profiles.fallback().policy->sha256()},
                               {"files", Json::array()},
                               {"status", "error"},
                               {"error", cause}});
}

void Controller::drain(std::function<void()> drained) {
  state_->draining = true;
  state_->drained = std::move(drained);
  state_->report_if_drained();
}

std::vector<ActionSummary> Controller::list(const Caller& viewer) const {
  std::vector<ActionSummary> summaries;
  for (const auto& [id, action] : state_->actions) {
    if (action->has_ended() || !may_manage(viewer, *action)) continue;
    summaries.push_back({action->context(), action->request().is_program, action->has_started(),
                         std::chrono::duration<double>(action->age()).count(), action->pid()});
  }
  return summaries;
}

bool Controller::kill(const Caller& killer, const std::string& action_id) {
  const auto found = state_->actions.find(action_id);
  if (found == state_->actions.end() || found->second->has_ended() || !may_manage(killer, *found->second))
    return false;
  found->second->cancel("uid " + std::to_string(killer.uid) + " killed the action");
  return true;
}

void Controller::cancel_all(const std::string& reason) {
  for (const auto& [id, action] : state_->actions) action->cancel(reason);
}

Load Controller::load() const {
  return {state_->admission.running(), state_->admission.waiting(), state_->planner.ready_cells(),
          state_->draining};
}

audit::Log& Controller::log() { return state_->services.log; }

std::shared_ptr<const policy::Policy> Controller::policy_for(const Origin& origin,
                                                             const std::string& profile) const {
  return state_->profiles.choose(origin, profile).policy;
}

}  // namespace cordon::controller
