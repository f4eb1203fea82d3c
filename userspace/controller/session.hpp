#pragma once

#include <deque>
#include <list>
#include <memory>
#include <set>
#include <utility>

#include "userspace/controller/job.hpp"
#include "userspace/controller/origin.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/session_cell.hpp"
#include "userspace/controller/session_summary.hpp"
#include "userspace/controller/session_terms.hpp"

namespace cordon::egress {
class HostTable;
}

namespace cordon::controller {

class Action;

// The job that keeps one cell for many actions. It owns that cell, its limits and its records, and says when
// each action may run: Python actions take turns, and commands run at once.
//
// An action is a member from join() until its last thread, process and connection have gone, which may be
// long after its result. Job::end ends the session, and all that runs in it.
class Session final : public Job, public std::enable_shared_from_this<Session> {
 public:
  // What is left to tell the caller when a session has ended.
  struct Legacy {
    std::string reason;
    std::vector<Violation> late_violations;
  };

  // `gone` follows the last record. It may destroy the session.
  Session(Services& services, const Action& first, const Plan& plan, Legacy predecessor,
          std::function<void(Session&)> gone);
  ~Session() override;

  void open(const std::shared_ptr<Pool>& pool);
  // Ends it with a reason that completes "the session ended: ".
  void close(const std::string& reason) { end(Ending::cancelled(reason)); }
  // For a controller that drains: closes it once no action runs or waits.
  void close_when_idle();
  // Logs the end, with no callback, for a controller that is being destroyed.
  void abandon();

  // For members. After join, advance calls Action::proceed, then or later.
  SessionReport join(Action& action);
  void advance();
  std::unique_ptr<Cell> take_cell(const Action& action);  // throws Error
  void note_end(const Action& action);
  void leave(Action& action);
  // The violations of earlier actions that no result has listed yet.
  std::vector<Violation> take_late_violations(const Action* reporter);
  std::shared_ptr<OutputFolder> private_output() const;  // throws Error
  // Until it ends.
  int private_output_fd() const { return cell_->jail().private_output.get(); }
  // The files of BackgroundOutput that no result has named yet.
  void note_background_output(const std::string& path) { background_output_.push_back(path); }
  std::vector<std::string> take_background_output() { return std::exchange(background_output_, {}); }
  const std::shared_ptr<const Confinement>& confinement() const { return confinement_; }
  // One for all its actions, since a program may use an address that an earlier one looked up.
  const std::shared_ptr<egress::HostTable>& host_names() const { return host_names_; }

  // Empty while it lasts.
  std::string why_ended() const;
  Legacy take_legacy();
  const Origin& origin() const { return origin_; }
  const SessionTerms& terms() const { return terms_; }
  pid_t pid() const { return pid_; }
  SessionSummary summary() const;

 private:
  friend SessionCell;

  void on_start(LiveCell& cell) override;
  void on_message(vmm::CellMessage message) override;
  void on_output(Stream, std::string_view) override {}
  void on_end() override;

  std::uint32_t send_join(vmm::Join join, SessionCell::Kind kind);
  void send_deadline(vmm::CommandDeadline deadline);
  void send_interrupt(vmm::Interrupt interrupt);
  Enforcement::Binding binding() const { return cell_ ? cell_->binding() : nullptr; }
  void advance_soon();
  void rest();
  Ending ending_of(const Action& member) const;
  void keep_late(std::vector<Violation> violations);
  void retire_if_empty();
  void release_cell();
  void log_end();

  Origin origin_;
  std::string name_;
  SessionTerms terms_;
  std::shared_ptr<const Confinement> confinement_;
  std::string working_directory_;
  std::shared_ptr<egress::HostTable> host_names_;
  std::weak_ptr<Pool> pool_;
  std::function<void(Session&)> gone_;
  std::string previous_ended_;
  bool close_when_idle_ = false;
  pid_t pid_ = 0;
  bool is_open_ = false;
  bool is_new_ = true;  // to its caller, who has seen no result from it

  std::list<Action*> members_;
  std::deque<Action*> waiting_;
  const Action* turn_ = nullptr;
  std::size_t unfinished_ = 0;  // members that have not ended
  std::uint64_t actions_ = 0;
  std::vector<Violation> late_;  // of those that have left
  std::vector<std::string> background_output_;
  std::set<SessionCell*> cells_;
  std::unique_ptr<SessionCell> next_turn_;  // made ahead, so that a turn does not wait for it
  std::uint32_t joins_ = 0;
  std::uint32_t interrupts_ = 0;

  Clock::time_point began_ = Clock::now();
  Clock::time_point idle_since_ = began_;
  Alarm idle_;
};

}  // namespace cordon::controller
