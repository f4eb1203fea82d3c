#pragma once

#include <array>
#include <memory>
#include <optional>

#include "userspace/controller/access_monitor.hpp"
#include "userspace/controller/cell.hpp"
#include "userspace/controller/ending.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::controller {

class Job;

// Owns a cell from the time it leaves its pool until its last process is gone: confines it, gives its spawner
// its limits, and passes its refusals, requests and output to the job that runs in it.
class LiveCell final : Cell::Listener {
 public:
  struct Limits {
    std::chrono::milliseconds timeout{};
    std::uint64_t memory = 0;
    std::uint32_t milli_cpus = 0;  // 0 for no cap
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
  void destroy(std::function<void()> gone) { cell_->kill(std::move(gone)); }

  vmm::Jailed& jail() const { return cell_->jail(); }
  Clock::duration run_time() const { return Clock::now() - released_; }

 private:
  void on_message(Cell& cell, vmm::CellMessage message) override;
  void on_lost(Cell& cell, const std::string& reason) override;
  // Set if the cell was ended at one of its limits.
  std::optional<Ending> imposed_ending(const std::optional<vmm::Exited>& exit);
  int pipe_of(Stream stream) const { return (stream == Stream::kOut ? jail().output : jail().errors).get(); }
  void watch_output(Stream stream);
  bool read_output(Stream stream, std::size_t most);

  Services& services_;
  Job& job_;
  std::unique_ptr<Cell> cell_;
  std::optional<AccessMonitor> monitor_;
  std::chrono::milliseconds timeout_{};
  vmm::CellLimits limits_;
  Clock::time_point released_;
  bool stopping_ = false;
  vmm::Exited exit_;
  std::array<std::optional<Watch>, 2> output_watches_;  // by Stream
  Alarm alarm_;
};

}  // namespace cordon::controller
