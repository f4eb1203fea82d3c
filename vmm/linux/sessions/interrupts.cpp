#include "vmm/linux/sessions/interrupts.hpp"

#include <signal.h>
#include <unistd.h>

#include "vmm/linux/cell.hpp"

namespace cordon::vmm {

// Each of these two writes before it reads, so a process that is born during the killing is met by one.
void Interrupts::kill_processes(std::uint32_t action) {
  latest_[action % latest_.size()] = action;
  for (const TaskRecord* task : cell.usage->tasks.live()) {
    const pid_t pid = task->process;
    if (task->action == action) ::kill(pid, SIGKILL);
  }
}

void Interrupts::add_this_process(std::uint32_t action) {
  this_process()->action = action;
  if (latest_[action % latest_.size()] == action) ::kill(::getpid(), SIGKILL);
}

}  // namespace cordon::vmm
