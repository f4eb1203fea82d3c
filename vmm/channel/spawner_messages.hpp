// What the controller says to a spawner, which finds the socket as its standard input.
#pragma once

#include <chrono>

#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

// The first message. SpawnerOptions explains the fields.
struct SpawnerSetup {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> groups;
  Fd kvm;
  Fd template_file;
  bool rehearse = false;
  std::vector<Fd> held;
  Fd doorbell;  // a timer, which the controller sets to have the spawner read what it has sent on any
                // `control`
  Fd cgroups;   // the folder for cells' cgroups, if there is one
  CORDON_FIELDS(uid, gid, groups, kvm, template_file, rehearse, held, doorbell, cgroups)
};

// Each later message asks for one cell.
struct SpawnRequest {
  Fd channel;
  std::uint64_t disk_limit = 0;
  Fd control;  // carries CellLimits and CellVerdict, and the cell never has it. Closing it ends the cell
  std::string cgroup;  // a name for the cell's
  CORDON_FIELDS(channel, disk_limit, control, cgroup)
};

// What the spawner holds a cell to, from now on.
struct CellLimits {
  std::chrono::steady_clock::time_point deadline;
  std::uint64_t memory = 0;
  std::uint64_t disk = 0;
  std::uint32_t tasks = 0;
  std::uint32_t milli_cpus = 0;  // 0 for no cap
  bool may_idle = false;         // for hours, so the spawner does not keep measuring it while nothing runs
  CORDON_FIELDS(deadline, memory, disk, tasks, milli_cpus, may_idle)
};

enum class Limit : std::uint8_t { kNone, kTime, kMemory };

// Why the spawner ended a cell: at a limit, or because it could not enforce one.
struct CellVerdict {
  Limit limit = Limit::kNone;
  std::string failure;
  CORDON_FIELDS(limit, failure)
};

}  // namespace cordon::vmm
