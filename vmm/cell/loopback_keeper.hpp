// An action's private loopback is a network namespace, which a cell has no right to make or enter. A process
// of the spawner's makes it when the cell first asks, and hands out its sockets until the cell has ended.
#pragma once

#include <optional>

#include "base/socket_tables.hpp"
#include "vmm/jail/jail.hpp"

namespace cordon::vmm {

// The spawner's hold on that process. Throws Error.
class LoopbackKeeper {
 public:
  // `requests` brings the cell's LoopbackRequests, which the spawner itself never reads. `init` is the pidfd
  // of the cell's process 1, and `cgroup` the cell's or -1.
  LoopbackKeeper(Fd requests, const Fd& init, int cgroup, const Identity& identity);

  // The loopback's memory that lies behind none of the cell's descriptors.
  std::uint64_t unowned_bytes();

 private:
  Fd pidfd_;
  pid_t pid_;
  std::optional<SocketTables> tables_;
};

}  // namespace cordon::vmm
