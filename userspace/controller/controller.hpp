#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "userspace/common/expected.hpp"
#include "userspace/common/worker.hpp"
#include "userspace/controller/host_call.hpp"
#include "userspace/controller/origin.hpp"
#include "userspace/controller/runner.hpp"
#include "userspace/controller/session_summary.hpp"
#include "userspace/controller/settings.hpp"

namespace cordon::policy {
class Policy;
}

namespace cordon::controller {

struct Posture;

struct ActionSummary {
  audit::ActionContext context;
  const Runtime* runtime = nullptr;
  bool started = false;
  double age_seconds = 0;
  pid_t pid = 0;        // of its cell, once it has one
  std::string session;  // its name, or empty
};

struct Load {
  std::size_t running = 0;
  std::size_t queued = 0;
  std::size_t ready_cells = 0;
  bool draining = false;
  std::size_t sessions = 0;
};

// Runs actions in this process. Use it from the io_context's thread, with SIGPIPE ignored.
class Controller final : public Runner {
 public:
  // Throws Error on a bad policy, or a host that cannot run actions.
  Controller(IoContext& io, const Settings& settings);
  // Kills and logs the actions that remain, without calling back.
  ~Controller() override;

  // For this process's own user.
  std::shared_ptr<RunningAction> start(ActionRequest request, ActionEvents events) override;
  std::shared_ptr<RunningAction> start(Origin origin, ActionRequest request, ActionEvents events);
  // Calls back once the call's records are in the log, and never from inside this method.
  void judge(Origin origin, HostCall call, std::function<void(Expected<HostVerdict>)> done);

  // Learns whether the settings can be used. Never called from inside the method that takes it.
  using Proven = std::function<void(Expected<>)>;
  // Fills the first pool, and tries the other profiles. Throws Error if a policy cannot be enforced.
  void warm_up(Proven done);
  // The old settings serve until the new ones are proven, and stay if they are not. Another reload meanwhile
  // takes the place of this one, which then never calls back.
  void reload(Settings settings, Proven done);
  // Gives up a reload that is under way, and puts each valid ceiling over the policies in force, with no
  // trial.
  void bind_ceilings(Settings wanted, std::function<void()> bound);
  void abandon_reload();
  // Logs that the old settings stay.
  void note_failed_reload(const std::string& cause);
  // For the posture: the files whose text is not the one in force.
  void note_stale(std::vector<std::string> files);
  // Refuses new actions as busy, and calls back once the others, and then their sessions, have ended.
  void drain(std::function<void()> drained);

  // Root and the controller's own user see, and may kill, every action; others only their own.
  std::vector<ActionSummary> list(const Caller& viewer) const;
  std::vector<SessionSummary> list_sessions(const Caller& viewer) const;
  // Takes the id of an action or of a session.
  bool kill(const Caller& killer, const std::string& id);
  void cancel_all(const std::string& reason);

  // A session's name belongs to its caller, so these two know no other caller's.
  std::vector<SessionSummary> sessions(const Origin& origin) const;
  bool close_session(const Origin& origin, const std::string& name);

  Load load() const;
  const Posture& posture() const;
  audit::Log& log();
  // For the slow work of one caller's requests and results.
  Worker& worker_for(const Origin& origin);
  // Gives an error unless `origin` may use the profile. It calls back before returning, unless the policy
  // has ~ or ${user} and the caller has to be looked up.
  using PolicyFound = std::function<void(Expected<std::shared_ptr<const policy::Policy>>)>;
  void find_policy(const Origin& origin, const std::string& profile, PolicyFound done);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace cordon::controller
