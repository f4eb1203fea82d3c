#include "vmm/linux/sessions/interrupts.hpp"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/channel/session_messages.hpp"
#include "vmm/linux/cell.hpp"

namespace cordon::vmm {

// Each of these two writes before it reads, so a process that is born during the killing is met by one.
void Interrupts::interrupt(const Interrupt& order) {
  latest_[order.action % latest_.size()] = order.action;
  for (const TaskRecord* task : cell.usage->tasks.live()) {
    const pid_t pid = task->process;
    if (task->action == order.action) ::kill(pid, SIGKILL);
  }
  if (order.is_turn) ::syscall(SYS_tgkill, kFirstGuestPid, kFirstGuestPid, SIGINT);
}

void Interrupts::add_this_process(std::uint32_t action) {
  this_process()->action = action;
  if (latest_[action % latest_.size()] == action) ::kill(::getpid(), SIGKILL);
}

}  // namespace cordon::vmm
