#include "userspace/controller/controller.hpp"

#include <set>

#include "userspace/common/ids.hpp"
#include "userspace/common/json.hpp"
#include "userspace/controller/action.hpp"
#include "userspace/controller/admission.hpp"
#include "userspace/controller/planner.hpp"
#include "userspace/controller/profile_trial.hpp"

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
  for (const std::string& argument : request.argv) {
    if (names.size() <= kLongestArguments) names.append(argument, 0, kLongestArguments) += ' ';
  }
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

// Throws Error unless each profile compiles.
void compile_all(const Profiles& profiles, const std::vector<std::string>& protected_paths) {
  for (const auto& [name, profile] : profiles.all())
    policy::compile(profile.policy, {.protected_paths = protected_paths});
}

// New settings, while they are being proven.
struct Reload {
  Settings settings;
  Controller::Proven done;
  std::optional<Profiles> profiles;
  std::shared_ptr<Pool> standing;
  std::optional<ProfileTrial> trial;
};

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
        ready_cells_(settings.ready_cells) {}

  ~State() {
    for (const auto& [id, action] : actions) action->abandon();
  }

  std::shared_ptr<Action> accept(Origin origin, ActionRequest request, ActionEvents events) {
    const std::string id = new_id();
    Action::Hooks hooks{[this](const Action& answered) { release(answered); },
                        [this](const Action& gone) { forget(gone); }};
    auto action = std::make_shared<Action>(services, id, std::move(origin), std::move(request),
                                           std::move(events), std::move(hooks));
    actions.emplace(id, action);
    if (draining) {
      action->refuse(Refusal::Cause::kBusy, "busy: the controller is shutting down");
    } else if (const char* fault = find_fault(action->origin(), action->request())) {
      action->refuse(Refusal::Cause::kInvalid, fault);
    } else {
      admission.enqueue(action->origin().name(), id);
      admitted_.insert(id);
      advance();
    }
    return action;
  }

  void warm_up(Proven done) {
    compile_all(profiles, services.protected_paths);
    require_enforcers(profiles);
    log_policies(profiles);
    const auto standing = open_standing_pool(profiles, ready_cells_);
    planner.reset(standing, ready_cells_);
    first_trial_.emplace(services, profiles, nullptr, standing, std::move(done));
  }

  void start_reload(Settings settings, Proven done) {
    reload = std::make_shared<Reload>();
    reload->settings = std::move(settings);
    reload->done = std::move(done);
    const auto load = [settings = reload->settings,
                       paths = with_paths(services.protected_paths, reload->settings.secret_files)] {
      Profiles loaded(settings);
      compile_all(loaded, paths);
      return loaded;
    };
    services.housekeeper.compute(load, [this, current = std::weak_ptr(reload)](auto&& loaded) {
      if (current.expired()) return;
      try {
        try_reload(loaded());
      } catch (const std::exception& error) {
        end_reload(error.what());
      }
    });
  }

  void advance() {
    while (const std::optional<std::string> id = admission.next()) launch(actions.at(*id));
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
  std::map<std::string, std::shared_ptr<Action>> actions;  // by id, and so by age
  bool draining = false;
  std::function<void()> drained;
  std::shared_ptr<Reload> reload;

 private:
  void require_enforcers(const Profiles& loaded) const {
    for (const auto& [name, profile] : loaded.all()) services.enforcement.enforcers_for(*profile.policy);
  }

  std::shared_ptr<Pool> open_standing_pool(const Profiles& loaded, std::size_t size) {
    return Pool::open(services, Caller::self(), loaded.fallback().policy, Pool::Kind::kPython, size);
  }

  // A policy that has not changed is not tried again, so that its faults cannot keep a revoked token valid.
  void try_reload(Profiles loaded) {
    require_enforcers(loaded);
    const egress::Service checks_its_settings(services.io, reload->settings.network);
    services.protected_paths = with_paths(services.protected_paths, reload->settings.secret_files);
    reload->standing = open_standing_pool(loaded, reload->settings.ready_cells);
    const auto unproven = profiles.has(*loaded.fallback().policy) ? nullptr : reload->standing;
    reload->profiles = std::move(loaded);
    reload->trial.emplace(services, *reload->profiles, &profiles, unproven, [this](std::string failure) {
      try {
        if (failure.empty()) adopt(*reload);
      } catch (const std::exception& error) {
        failure = error.what();
      }
      end_reload(failure);
    });
  }

  void adopt(Reload& proven) {
    log_policies(*proven.profiles);
    services.egress.reconfigure(proven.settings.network);
    profiles = std::move(*proven.profiles);
    planner.reset(proven.standing, proven.settings.ready_cells);
    admission.set_capacity(proven.settings.capacity);
  }

  void end_reload(const std::string& failure) {
    std::exchange(reload, nullptr)->done(failure);
    advance();
  }

  void launch(const std::shared_ptr<Action>& action) {
    if (action->has_ended()) return;
    const Profile* profile = nullptr;
    try {
      profile = &profiles.choose(action->origin(), action->request().profile);
    } catch (const Error& error) {
      return action->refuse(Refusal::Cause::kInvalid, error.what());
    }
    planner.plan(action->origin(), *profile, action->request(),
                 [this, weak = std::weak_ptr(action), files = profile->files](std::optional<Plan> plan,
                                                                              const std::string& failure) {
                   const auto planned = weak.lock();
                   if (!planned || planned->has_ended()) return;
                   plan ? run(*planned, std::move(*plan), *files)
                        : planned->refuse(Refusal::Cause::kInvalid, failure);
                 });
  }

  void run(Action& action, Plan plan, const std::vector<std::string>& files) {
    const policy::Policy& policy = *plan.policy;
    try {
      if (policy.sha256() != last_kept_policy_ &&
          services.log.keep_policy(policy.sha256(), policy.canonical_text()))
        log_policy(action.request().profile, files, policy);
    } catch (const Error& error) {
      return action.refuse(Refusal::Cause::kSetUp, error.what());
    }
    last_kept_policy_ = policy.sha256();
    action.run(std::move(plan));
  }

  void log_policies(const Profiles& loaded) {
    for (const auto& [name, profile] : loaded.all()) {
      services.log.keep_policy(profile.policy->sha256(), profile.policy->canonical_text());
      log_policy(name, *profile.files, *profile.policy);
    }
  }

  void log_policy(const std::string& name, const std::vector<std::string>& files,
                  const policy::Policy& policy) {
    Json fields = {{"policy_sha256", policy.sha256()}, {"files", files}, {"status", "ok"}};
    if (!name.empty()) fields["profile"] = name;
    services.log.append("policy_load", fields);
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

  std::size_t ready_cells_;  // at the start
  std::optional<ProfileTrial> first_trial_;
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

void Controller::warm_up(Proven done) { state_->warm_up(std::move(done)); }

void Controller::reload(Settings settings, Proven done) {
  state_->start_reload(std::move(settings), std::move(done));
}

void Controller::abandon_reload() { state_->reload.reset(); }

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

Worker& Controller::worker_for(const Origin& origin) { return state_->services.worker_for(origin); }

std::shared_ptr<const policy::Policy> Controller::policy_for(const Origin& origin,
                                                             const std::string& profile) const {
  return state_->profiles.choose(origin, profile).policy;
}

}  // namespace cordon::controller
