#pragma once

#include <array>
#include <memory>
#include <optional>

#include "userspace/controller/access_monitor.hpp"
#include "userspace/controller/brokers.hpp"
#include "userspace/controller/input_feed.hpp"
#include "userspace/controller/memory_use.hpp"
#include "userspace/controller/origin.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::controller {

// One action, from its place in the queue until its last process is gone:
// run -> start -> (messages, output, supervise) -> [stop] -> finish -> answer -> tear_down.
class Action final : Cell::Listener, public std::enable_shared_from_this<Action> {
 public:
  struct Hooks {
    std::function<void(const Action&)> answered;  // the caller has its result or refusal
    std::function<void(const Action&)> gone;      // may destroy the action
  };

  Action(Services& services, std::string id, Origin origin, ActionRequest request, ActionEvents events,
         Hooks hooks);

  void run(Plan plan);
  // For an action that has not started.
  void refuse(Refusal::Cause cause, const std::string& message);
  void cancel(const std::string& reason);
  // Ends the action and logs that, with no callback, for a controller that is being destroyed.
  void abandon();
  InputFeed& input() { return input_; }

  const Origin& origin() const { return origin_; }
  const ActionRequest& request() const { return request_; }
  const audit::ActionContext& context() const { return context_; }
  bool has_started() const { return phase_ != Phase::kWaiting; }
  bool has_ended() const { return phase_ == Phase::kEnded; }
  pid_t pid() const { return cell_ ? cell_->jail().init_pid : 0; }
  Clock::duration age() const { return Clock::now() - received_; }

 private:
  enum class Phase { kWaiting, kRunning, kStopping, kEnded };
  // Why Cordon ended the action.
  struct Ending {
    Status status;
    int exit_code;
    std::string reason;
  };

  void take_cell();
  void start(std::unique_ptr<Cell> cell);
  vmm::Start start_message();
  void log_start();
  void on_message(Cell& cell, vmm::CellMessage message) override;
  void on_lost(Cell& cell, const std::string& reason) override;
  void note_unsupported(const std::string& name);
  Clock::duration time_left() const { return started_ + plan_.timeout - Clock::now(); }
  void supervise();
  void replace_cell();
  int output_pipe(Stream stream) const;
  void watch_output();
  bool read_output(Stream stream, std::size_t most);
  void take_output(Stream stream, std::string_view bytes);
  void record(std::string_view type, const Json& fields);
  void stop(Ending ending);
  void fail(const std::string& reason);
  void finish();
  void conclude();
  void settle_status();
  void collect_files();
  void deliver_result();
  void log_end();
  void answer(const std::function<void()>& reply);
  void tear_down();

  Services& services_;
  Origin origin_;
  ActionRequest request_;
  ActionEvents events_;
  Hooks hooks_;
  audit::ActionContext context_;
  Phase phase_ = Phase::kWaiting;
  Clock::time_point received_ = Clock::now();
  Clock::time_point started_;
  Plan plan_;
  Pool::Ticket ticket_;
  std::weak_ptr<Pool> pool_;  // still to be asked for a cell in place of this one
  std::uint64_t output_bytes_ = 0;
  std::optional<Ending> ending_;
  std::optional<std::string> set_up_failure_;
  vmm::Exited exited_;
  Result result_;
  InputFeed input_;
  ViolationLedger ledger_;
  std::unique_ptr<Cell> cell_;
  std::optional<Brokers> brokers_;
  std::optional<AccessMonitor> monitor_;
  MemoryMeter memory_;

  std::array<std::optional<Watch>, 2> output_watches_;  // by Stream
  Alarm alarm_;
};

}  // namespace cordon::controller
