#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "vmm/linux/files/disk_account.hpp"
#include "vmm/linux/processes/task_places.hpp"
#include "vmm/linux/processes/task_table.hpp"
#include "vmm/linux/processes/teardown.hpp"
#include "vmm/linux/result.hpp"
#include "vmm/linux/sessions/interrupts.hpp"
#include "vmm/linux/sessions/turn_deadline.hpp"
#include "vmm/linux/terminals/terminal_table.hpp"

namespace cordon::vmm {

// What the whole action has used, in memory that its processes share and its guests cannot see. Any of those
// processes may be killed at any moment, so none waits for another without a limit.
class CellUsage {
 public:
  static CellUsage* create();

  // A place for one more thread or process, in which to store its id. EAGAIN at the limit.
  Result<std::atomic<pid_t>*> admit_task();
  // A blank record for the task that is to hold that place.
  TaskRecord& record_for(const std::atomic<pid_t>* place) { return tasks.claim(place - places_.data() + 1); }

  DiskAccount disk;
  std::atomic<bool> has_forked;
  std::atomic<bool> exit_reported;
  Interrupts interrupts;
  TurnDeadline turn_deadline;
  Teardowns teardowns;
  std::array<TaskPlace, 32> spare_threads;
  TerminalTable terminals;

 private:
  std::atomic<std::uint32_t> next_place_;
  std::array<std::atomic<pid_t>, kMostTasks - 1> places_;

 public:
  TaskTable tasks;  // last, since it is large and mostly untouched
};

}  // namespace cordon::vmm
