// The controller's side of vmm/: start a spawner, ask it for cells, and talk to them.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "vmm/channel/spawner_messages.hpp"

namespace cordon::vmm {

// Opens /dev/kvm and checks its capabilities. Throws Error, with the remedy.
Fd open_kvm();

// The Landlock ABI of this kernel, or 0 if it has none.
int landlock_abi();

// Changes whenever the cell, the guest code or the template format does.
std::string_view build_id();

// The whole environment of a guest. `program_folder`, if not empty, goes first in PATH.
std::vector<std::string> guest_environment(const std::string& program_folder);

// The program that warms up `interpreter`, imports `preload` and saves itself to Start::template_file.
Program template_program(const std::string& interpreter, const std::vector<std::string>& preload,
                         std::vector<std::string> environment);

// Owns the timer that wakes a spawner. Most actions have ended before it rings, and so pay nothing for being
// supervised.
class Doorbell {
 public:
  Doorbell();

  int fd() const { return timer_.get(); }
  // Rings within a few milliseconds, and no later than `deadline`.
  void ring_soon(std::chrono::steady_clock::time_point deadline);

 private:
  Fd timer_;
  std::chrono::steady_clock::time_point rings_at_;
};

// The controller's end of a cell's channel. It never blocks on receiving. Destroying it ends the cell.
class CellChannel {
 public:
  CellChannel(Fd socket, Fd control, std::shared_ptr<Doorbell> doorbell, std::string cgroup)
      : socket_(std::move(socket)),
        control_(std::move(control)),
        doorbell_(std::move(doorbell)),
        cgroup_(std::move(cgroup)) {}

  int fd() const { return socket_.get(); }
  void send(Start start);
  // The cell takes on its policy at Start, but runs nothing before this.
  void release(const CellLimits& limits);
  // Once the cell has ended: why, if that was the doing of its spawner or its cgroup. `exit` is empty if the
  // cell did not say how it ended.
  std::optional<CellVerdict> verdict(const std::optional<Exited>& exit);
  // Empty when nothing waits, or when closed(). Throws Error on a malformed message.
  std::optional<CellMessage> receive();
  bool closed() const { return closed_; }

 private:
  Fd socket_;
  Fd control_;
  std::shared_ptr<Doorbell> doorbell_;
  std::string cgroup_;
  bool closed_ = false;
};

struct SpawnerOptions {
  // Whose rights the cells have. Only root may name another user.
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  int kvm = -1;
  // Cells are clones of this template, whose checksum the spawner verifies. With -1 they load a program.
  int template_file = -1;
  // Cells rehearse an action before Ready, which pays only for a cell that waits in a pool.
  bool rehearse = false;
  // Descriptors that every cell process keeps open, so that BPF programs outlive the last guest.
  std::vector<int> held;
};

// A small process, free of the controller's memory, that forks cells and holds them to their limits. Its
// cells die with it, and it dies with this object or the controller.
class Spawner {
 public:
  explicit Spawner(const SpawnerOptions& options);
  Spawner(const Spawner&) = delete;
  Spawner& operator=(const Spawner&) = delete;
  ~Spawner();

  // Returns at once. The channel then yields Jailed and Ready, or Failed. Throws Error if the spawner is
  // gone.
  // `disk_limit` is the size of the private file system.
  CellChannel spawn(std::uint64_t disk_limit);

 private:
  std::string cgroup_prefix() const { return "cell-" + std::to_string(pid_) + "-"; }

  Fd socket_;
  std::shared_ptr<Doorbell> doorbell_ = std::make_shared<Doorbell>();
  pid_t pid_ = -1;
  std::uint64_t spawned_ = 0;
};

}  // namespace cordon::vmm
