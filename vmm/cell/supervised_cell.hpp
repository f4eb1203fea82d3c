#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "vmm/cell/cell_cgroup.hpp"
#include "vmm/cell/loopback_keeper.hpp"
#include "vmm/cell/memory_meter.hpp"
#include "vmm/linux/processes/shares.hpp"

namespace cordon::vmm {

// The spawner's hold on one cell, which it keeps within its limits from outside the jail.
class SupervisedCell {
 public:
  using Clock = std::chrono::steady_clock;

  // `cgroups` is the folder for cells' cgroups, or -1. Throws Error.
  SupervisedCell(Fd control, int cgroups, std::string cgroup_name);
  SupervisedCell(const SupervisedCell&) = delete;
  ~SupervisedCell();

  // Like fork: true in the child, which is process 1 of the new cell. Throws Error.
  bool fork();
  Shares* shares() const { return shares_.get(); }
  int control() const { return control_.get(); }

  // Joins an epoll set, in which it is ready once the cell wants a private loopback. Throws Error.
  void watch_loopback_requests(int set);
  void start_loopback(const Identity& identity);

  // Reads the CellLimits that wait on control(). They replace any earlier ones.
  void take_limits();
  // The controller has let go of the cell.
  void release();
  // Does what is due by now. An idle cell writes to its descriptor `waker` when it runs again.
  void check_limits(int waker);
  Clock::time_point next_check() const { return next_check_; }
  // Once this is true, nothing is left of the cell.
  bool is_finished() const { return finished_; }

 private:
  Fd take_loopback_requests();
  void check_memory(int waker);
  void end(const CellVerdict& verdict);
  void signal_init(int signal) const;

  Fd control_;
  std::unique_ptr<Shares, void (*)(Shares*)> shares_;
  std::optional<CellCgroup> cgroup_;
  Fd init_;  // pidfd
  std::optional<MemoryMeter> meter_;
  Fd loopback_requests_;  // until a keeper has them
  int loopback_set_ = -1;
  std::optional<LoopbackKeeper> loopback_;
  CellLimits limits_;
  Clock::time_point next_check_ = Clock::time_point::max();
  Clock::time_point measured_at_;
  Clock::duration interval_{};  // between measurements
  std::uint64_t used_ = 0;
  bool near_limit_ = false;  // at its present pace, the cell could pass it while it is being measured
  bool asleep_ = false;
  bool ending_ = false;
  bool finished_ = false;
};

}  // namespace cordon::vmm
