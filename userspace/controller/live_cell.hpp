#pragma once

#include <array>
#include <memory>
#include <optional>

#include "userspace/controller/access_monitor.hpp"
#include "userspace/controller/cell.hpp"
#include "userspace/controller/ending.hpp"
#include "userspace/controller/expiry.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::controller {

class Job;

// Owns a cell from the time it leaves its pool until its last process is gone: confines it, gives its spawner
// its limits, and passes its refusals, requests and output to the job that runs in it. For an action of a
// session it owns a SessionCell, whose refusals and requests go on after the job has ended.
class LiveCell final : Cell::Listener {
 public:
  struct Limits {
    std::chrono::milliseconds timeout{};
    std::uint64_t memory = 0;
    std::uint32_t milli_cpus = 0;    // 0 for no cap
    std::optional<AccessLoss> loss;  // ends it sooner than the timeout would
    bool may_idle = false;
  };

  LiveCell(Services& services, std::unique_ptr<Cell> cell, Job& job);

  // The cell takes on its policy, but runs nothing yet. Throws Error.
  void start(std::shared_ptr<const Confinement> confinement, vmm::Start start, Limits limits);
  // Lets the guest run. Throws Error.
  void release();
  // For a cell that will not be released: its job hears no more of it.
  void ignore() { cell_->stop_listening(); }
  // Kills every process, and calls finish() once all are gone.
  void stop();
  // Passes on the last output and refusals, and tells the job that no more will come.
  void finish();
  // Kills what is left, and calls back once that is gone.
  void destroy(std::function<void()> gone);
  // Passes on the refusals and requests that wait.
  void catch_up();

  vmm::Jailed& jail() const { return cell_->jail(); }
  int channel() const { return cell_->channel(); }
  Enforcement::Binding binding() const { return monitor_ ? monitor_->binding() : nullptr; }
  const std::shared_ptr<JournalReader>& journal() const { return cell_->journal(); }
  Clock::duration run_time() const { return Clock::now() - released_; }
  // Empty until its timeout, or a loss of access before that.
  std::optional<Ending> ending_if_due() const;

 private:
  void on_message(Cell& cell, vmm::CellMessage message) override;
  void on_lost(Cell& cell, const std::string& reason) override;
  // Set if the cell was ended at one of its limits.
  std::optional<Ending> imposed_ending(const std::optional<vmm::Exited>& exit);
  Ending ending_at_deadline() const;
  int pipe_of(Stream stream) const { return (stream == Stream::kOut ? jail().output : jail().errors).get(); }
  void watch_output(Stream stream);
  bool read_output(Stream stream, std::size_t most);
  void watch_late_output();

  Services& services_;
  Job& job_;
  std::unique_ptr<Cell> cell_;
  bool is_shared_;
  std::optional<AccessMonitor> monitor_;
  std::chrono::milliseconds timeout_{};
  std::optional<AccessLoss> loss_;
  vmm::CellLimits limits_;
  Clock::time_point released_;
  bool stopping_ = false;
  bool finished_ = false;
  vmm::Exited exit_;
  std::array<std::optional<Watch>, 2> output_watches_;  // by Stream
  Alarm alarm_;
  Alarm deadline_;  // of an action in a session, since the spawner knows only whole cells
};

}  // namespace cordon::controller
