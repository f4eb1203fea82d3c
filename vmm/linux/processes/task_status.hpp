// What only the host kernel knows of a task: its state, parent, times and memory.
#pragma once

#include <cstdint>
#include <string>

#include "vmm/linux/processes/task_table.hpp"

namespace cordon::vmm {

// Times are in clock ticks.
struct TaskStatus {
  char state = 'R';
  pid_t parent = 0;
  std::uint64_t minor_faults = 0, children_minor_faults = 0, major_faults = 0, children_major_faults = 0;
  std::uint64_t user_time = 0, system_time = 0, children_user_time = 0, children_system_time = 0;
  long priority = 20, nice = 0;
  std::uint64_t start_time = 0;
  std::uint64_t resident_pages = 0;
  std::uint64_t pending = 0, blocked = 0, ignored = 0, caught = 0;  // of signals 1 to 31
  int processor = 0;
};

enum class Extent { kThread, kProcess };

TaskStatus status_of(const TaskRecord& task, Extent extent);
// Its children's times are those of every process that it has waited for.
TaskStatus status_of_init();

// Since the host's boot.
std::uint64_t ticks_now();

// In process 1: the answer to a StatRequest.
std::string read_host_stat(pid_t host_id, bool whole_process);

}  // namespace cordon::vmm
