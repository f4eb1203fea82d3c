#include "vmm/linux/processes/teardown.hpp"

#include <poll.h>
#include <sched.h>

#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/signals.hpp"

namespace cordon::vmm {
namespace {

int outlive(void* process_end) {
  ::syscall(SYS_ppoll, process_end, 1, nullptr, nullptr, 0);
  return 0;
}

}  // namespace

void Teardowns::exit(int code) {
  TaskPlace* const place = has_subreaper ? nullptr : claim_place(tasks_);
  if (!place) ::_exit(code);
  block_host_signals(~SignalSet{0});
  // A vCPU's shared page keeps the VM alive.
  close_all_except({});
  static pollfd process_end;
  process_end = {static_cast<int>(::syscall(SYS_pidfd_open, ::getpid(), 0)), POLLIN, 0};
  alignas(16) static char stack[4096];
  const pid_t task = process_end.fd < 0 ? -1 : ::clone(outlive, std::end(stack), CLONE_VM, &process_end);
  if (task > 0) {
    *place = task;
    // Whoever asks whether this process's group has gone must not find it.
    ::setpgid(task, task);
  }
  ::_exit(code);
}

}  // namespace cordon::vmm
