#pragma once

#include <list>

#include "vmm/cell/supervised_cell.hpp"

namespace cordon::vmm {

// Owns a spawner's cells, and enforces their limits between its forks. The spawner has a session of its own
// and waits for nothing else, so the limits hold while the controller is stopped or busy. Cells die with the
// spawner, so none runs unsupervised. Throws Error.
class Supervisor {
 public:
  // `doorbell` is the timer of SpawnerSetup, and `cgroups` its folder. Cells run as `identity`.
  Supervisor(Fd doorbell, Fd cgroups, Identity identity);

  // Every cell keeps this under the same number, to say that it is no longer idle.
  Fd take_waker() { return std::move(waker_); }
  // Supervises until `socket` is readable.
  void run_until_readable(int socket);
  // Like fork: in the child, which is process 1 of a new cell, it returns that cell's shares.
  Shares* fork_cell(SpawnRequest& request);

 private:
  void hear_controller();
  void hear_cells();

  Fd doorbell_;
  Fd cgroups_;
  Fd controls_;   // an epoll set that nothing waits on, so that starting an action wakes no third process
  Fd loopbacks_;  // an epoll set of the sockets on which cells ask for a private loopback
  Identity identity_;
  Fd wakings_;  // a pipe
  Fd waker_;
  int waker_number_ = -1;
  std::list<SupervisedCell> cells_;
};

}  // namespace cordon::vmm
