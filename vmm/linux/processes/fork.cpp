#include "vmm/linux/processes/fork.hpp"

#include <sys/mman.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/posix_session.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sockets/loopback.hpp"

namespace cordon::vmm {
namespace {

void set_window_inherited(bool inherited) {
  expect(host_call(SYS_madvise, GuestMemory::for_kernel(0, GuestMemory::kSize), GuestMemory::kSize,
                   inherited ? MADV_DOFORK : MADV_DONTFORK),
         "choose what a child inherits");
}

// The parent goes on only once the child is in its session or group, as it would after a real vfork.
class GroupChange {
 public:
  explicit GroupChange(const PendingChild* child)
      : session_(child && child->new_session), group_(child && child->new_group) {
    int ends[2];
    if ((!session_ && !group_) || ::pipe2(ends, 0) < 0) return;
    done_ = Fd(ends[0]);
    working_ = Fd(ends[1]);
  }
  void make() {
    if (session_ && !start_session()) die_of_signal(SIGABRT);
    if (group_) ::setpgid(0, 0);
    done_.reset();
    working_.reset();
  }
  void await() {
    working_.reset();
    char nothing = 0;
    if (done_) host_call(SYS_read, done_.get(), &nothing, 1).ignore_error();
  }

 private:
  bool session_, group_;
  Fd done_, working_;
};

Outcome fork_host_process(Thread& thread, ChildMemory memory, std::vector<int> kept,
                          const ProgramIdentity* next_program) {
  Process& process = thread.process();
  TRY(share_sockets_with_child(thread, memory != ChildMemory::kCopy));
  std::atomic<pid_t>* place = TRY(cell.usage->admit_task());
  cell.usage->has_forked = true;
  const std::optional<CpuState> cpu =
      memory == ChildMemory::kCopy ? std::optional(thread.vcpu().save()) : std::nullopt;

  const ProcessLock lock;
  TaskRecord& record = cell.usage->record_for(place);
  describe_child(thread, record, next_program);
  GroupChange group_change(thread.pending_child());
  if (!cpu) set_window_inherited(false);
  // Until the child has a vCPU, not even a kick may reach its handler.
  block_host_signals(~SignalSet{0});
  const pid_t child = ::fork();
  if (child != 0) {
    const Outcome outcome = child < 0 ? Outcome(Errno{errno}) : child;
    if (child > 0) publish_child(record, child);
    *place = std::max(child, 0);
    if (!cpu) set_window_inherited(true);
    group_change.await();
    block_host_signals();
    needs_attention = true;
    return outcome;
  }

  enter_process(record);
  group_change.make();
  if (!cpu) process.output.detach();
  thread.leave_vcpu();
  block_host_signals();
  process.become_child(thread, std::move(kept));
  if (cpu) {
    thread.move_to(*process.acquire_vcpu());
    thread.vcpu().load(*cpu);
  }
  return 0;
}

}  // namespace

Outcome fork_process(Thread& thread, ChildMemory memory, std::vector<int> kept,
                     const ProgramIdentity* next_program) {
  const Outcome child = fork_host_process(thread, memory, std::move(kept), next_program);
  if (const auto pending = thread.swap_pending_child(nullptr)) {
    thread.vcpu().registers() = pending->parent_registers;
    thread.vcpu().registers().set_result(return_value(child));
    thread.signals() = pending->parent_signals;
    thread.keep_registers();
    needs_attention = true;
  }
  return child;
}

Outcome begin_vfork(Thread& thread, GuestAddress stack) {
  block_host_signals();
  if (needs_attention) return Errno{kRestart};
  const ProcessLock lock;
  Registers& registers = thread.vcpu().registers();
  thread.swap_pending_child(
      std::unique_ptr<PendingChild>(new PendingChild{.state = thread.process().state,
                                                     .parent_registers = registers,
                                                     .parent_signals = thread.signals(),
                                                     .pause = Mailboxes::Pause(thread.process().mailboxes)}));
  if (stack) registers.set_stack(stack);
  return 0;
}

}  // namespace cordon::vmm
