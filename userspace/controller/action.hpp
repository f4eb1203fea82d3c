#pragma once

#include <memory>
#include <optional>

#include "userspace/controller/background_output.hpp"
#include "userspace/controller/brokers.hpp"
#include "userspace/controller/input_feed.hpp"
#include "userspace/controller/job.hpp"
#include "userspace/controller/origin.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/session_terms.hpp"

namespace cordon::controller {

class Session;

// The job that a caller asked for. It owns the request, its use of the brokers, the records and the result.
class Action final : public Job, public std::enable_shared_from_this<Action> {
 public:
  struct Hooks {
    std::function<void(const Action&)> answered;  // the caller has its result or refusal
    std::function<void(const Action&)> gone;      // may destroy the action
  };

  Action(Services& services, Origin origin, ActionRequest request, ActionEvents events, Hooks hooks);

  void run(Plan plan);
  void run(Plan plan, std::shared_ptr<Session> session);

  // For its session. The first says that it may now run.
  void proceed();
  std::vector<Violation> take_late_violations();
  // For an action that has ended: looks again whether anything that it started is left.
  void leave_soon();

  // Does nothing once the action has ended, so that its result agrees with its records.
  void cancel(const std::string& reason) {
    if (!has_ended()) end(Ending::cancelled(reason));
  }
  // Ends all that it started, which in a session may take the session with it.
  void revoke(const std::string& reason) { give_up(reason); }
  // Null until it is planned.
  const std::shared_ptr<const Confinement>& confinement() const { return plan_.confinement; }
  // Ends the action and logs that, with no callback, for a controller that is being destroyed.
  void abandon();
  // Empty until it has run for its whole timeout, or up to a grant's expiry.
  std::optional<Ending> ending_if_due() const;
  void resize(vmm::TerminalSize size);
  InputFeed& input() { return input_; }

  const Origin& origin() const { return origin_; }
  const ActionRequest& request() const { return request_; }
  // Before it is planned, it takes from the session what its request leaves out.
  void inherit(const SessionTerms& terms);
  pid_t pid() const { return cell_ ? cell_->jail().init_pid : 0; }
  Clock::duration age() const { return Clock::now() - received_; }

 private:
  void on_start(LiveCell& cell) override;
  void on_message(vmm::CellMessage message) override;
  void add_violation(Violation violation) override;
  void on_output(Stream stream, std::string_view bytes) override;
  void on_late_output(std::string_view bytes) override;
  void on_still_running() override { refill_pool(); }
  void on_stop() override;
  void give_up(const std::string& reason) override;
  void on_end() override;

  void soon(std::function<void(Action&)> step);
  void find_cell();
  void add_background_news();
  void note_unsupported(const std::string& name);
  audit::Entry start_entry() const;
  audit::Entry end_entry() const;
  void collect_files();
  void log_end();
  void answer();
  void refill_pool();
  void tear_down();
  void leave_session();

  Origin origin_;
  ActionRequest request_;
  ActionEvents events_;
  Hooks hooks_;
  Clock::time_point received_ = Clock::now();
  Plan plan_;
  std::shared_ptr<Session> session_;
  bool has_tasks_ = true;     // in its session; false once its last thread or process has gone
  std::weak_ptr<Pool> pool_;  // still to be asked for a cell in place of this one
  std::uint64_t output_bytes_ = 0;
  std::size_t streamed_labels_ = 0;
  bool is_collecting_ = false;  // the cell has ended, and action_end waits for the files
  ActionResult result_;
  InputFeed input_;
  std::optional<Brokers> brokers_;
  std::optional<BackgroundOutput> background_output_;
  Alarm next_step_;
};

}  // namespace cordon::controller
