#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "userspace/controller/action_labels.hpp"
#include "userspace/controller/ending.hpp"
#include "userspace/controller/live_cell.hpp"
#include "userspace/controller/origin.hpp"
#include "userspace/controller/pool.hpp"
#include "userspace/controller/runner.hpp"
#include "userspace/controller/violation_ledger.hpp"

namespace cordon::controller {

// What runs in a cell: an action, a session, or the build of a template. It owns the ids under which
// that code's effects are logged, its violations, and its ending.
//
//   run_in -> on_start -> (on_message, on_output, on_still_running)... -> on_end
//
// Whatever ends a job early calls end(), at any point in that line. on_end follows exactly once.
class Job {
 public:
  // The first ending stands. If the job runs, its processes are killed first.
  void end(Ending ending);

  bool has_started() const { return phase_ != Phase::kWaiting; }
  bool has_ended() const { return phase_ == Phase::kEnded; }
  bool is_ending() const { return ending_ || has_ended(); }
  const audit::ActionContext& context() const { return context_; }
  ViolationLedger& ledger() { return ledger_; }
  // Null for a template's build, which can hold no label.
  ActionLabels* labels() { return labels_ ? &*labels_ : nullptr; }
  // For a refusal by the cell or the kernel.
  virtual void add_violation(Violation violation) { ledger_.add(std::move(violation)); }

 protected:
  Job(Services& services, audit::ActionContext context);
  // For a new action, on behalf of whoever asked.
  Job(Services& services, const Origin& origin, const ActionRequest& request);
  virtual ~Job() = default;

  // Waits for one of the pool's cells.
  void run_in(std::shared_ptr<Pool> pool);
  // Runs in a cell that comes from elsewhere.
  void start(std::unique_ptr<Cell> cell);
  // Lets the code run, unless the job has ended meanwhile.
  void release();
  // Calls `then` once the record is in the log, which is at once unless another process has the log's lock.
  // If it cannot be written, the job first ends as `failure` says.
  void record(const audit::Entry& entry, Ending (*failure)(std::string why), std::function<void()> then);

  // Starts `cell`, and sees to release(). Throws Error to refuse the job.
  virtual void on_start(LiveCell& cell) = 0;
  // For what LiveCell does not handle itself. Throws Error to end the job.
  virtual void on_message(vmm::CellMessage message) = 0;
  virtual void on_output(Stream stream, std::string_view bytes) = 0;
  // After on_end, from what an action of a session has left running.
  virtual void on_late_output(std::string_view) {}
  virtual void on_still_running() {}
  // It is about to be stopped.
  virtual void on_stop() {}
  // What the job does can no longer be recorded, even if it has ended.
  virtual void give_up(const std::string& reason) { end(Ending::failed(reason)); }
  // None of the job's processes runs any more. It must not destroy the job.
  virtual void on_end() = 0;

  // These two hold from on_end on.
  bool has_run() const { return exit_.has_value(); }
  // A failure to complete the job's records still takes the place of its own exit.
  Ending ending() const { return ending_ ? *ending_ : Ending::exited(exit_.value_or(vmm::Exited())); }

  Services& services_;
  audit::ActionContext context_;
  ViolationLedger ledger_;
  std::optional<ActionLabels> labels_;  // set before the cell starts
  std::optional<LiveCell> cell_;

 private:
  friend LiveCell;
  enum class Phase { kWaiting, kRunning, kEnded };

  void conclude(std::optional<vmm::Exited> exit);

  Phase phase_ = Phase::kWaiting;
  Pool::Ticket ticket_;
  std::optional<Ending> ending_;
  std::optional<vmm::Exited> exit_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // for the log's callbacks
};

}  // namespace cordon::controller
