#include "vmm/linux/processes/thread.hpp"

#include <linux/futex.h>

#include <future>
#include <thread>

#include "base/error.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/x86/processor.hpp"
#include "vmm/x86/signal_frame.hpp"

namespace cordon::vmm {
namespace {

thread_local Thread* current_thread = nullptr;

}  // namespace

Thread* Thread::current() { return current_thread; }

ProcessState& Thread::state() { return pending_child ? pending_child->state : process.state; }

void Thread::run_here(Vcpu& vcpu, const ThreadImage& image, const std::function<void(Thread&)>& prepare) {
  Thread thread(vcpu);
  thread.signals = image.signals;
  thread.id_to_clear = image.id_to_clear;
  vcpu.load(image.cpu);
  current_thread = &thread;
  process.join(thread);
  thread.start_tick();
  prepare(thread);
  thread.run();

  block_host_signals();
  current_thread = nullptr;
  host_call(SYS_timer_delete, thread.tick_timer_);
  process.leave(thread);
  if (thread.id_to_clear && thread.id_to_clear.write(0)) {
    host_call(SYS_futex, thread.id_to_clear.for_kernel(), FUTEX_WAKE, 1);
  }
}

Outcome Thread::spawn(const ThreadImage& image, std::vector<GuestPtr<pid_t>> id_places) try {
  std::atomic<pid_t>* place = TRY(cell.ledger->admit_task());
  Vcpu* vcpu = process.acquire_vcpu();
  if (!vcpu) {
    *place = 0;
    return Errno{EAGAIN};
  }
  std::promise<pid_t> started;
  std::future<pid_t> id = started.get_future();
  block_host_signals();
  std::thread([=, orders = current()->orders_followed, started = std::move(started)]() mutable {
    run_here(*vcpu, image, [&](Thread& thread) {
      thread.orders_followed = orders;
      *place = thread.id();
      for (const GuestPtr<pid_t> id_place : id_places) id_place.write(thread.id());
      started.set_value(thread.id());
    });
  }).detach();
  const pid_t new_id = id.get();
  // The cell's libc takes a signal for itself along with its first thread.
  constexpr int kSetIdSignal = 33;
  const ProcessLock lock;
  mirror_action(kSetIdSignal, process.state.actions[kSetIdSignal]);
  needs_attention = true;
  return new_id;
} catch (const std::exception&) {
  needs_attention = true;
  return Errno{EAGAIN};
}

// The thread leaves the guest every few milliseconds of its running. That bounds how long printed output,
// a prepared answer or a signal that found the stub at work can wait.
void Thread::start_tick() {
  sigevent event{.sigev_signo = kKickSignal, .sigev_notify = SIGEV_THREAD_ID};
  event._sigev_un._tid = id_;
  constexpr timespec kPeriod{0, 10'000'000};
  const itimerspec schedule{kPeriod, kPeriod};
  const ProcessLock lock;  // admit_queued_signal lowers the limit on timers for a moment
  check(::syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &tick_timer_),
        "create a thread's timer");
  check(::syscall(SYS_timer_settime, tick_timer_, 0, &schedule, nullptr), "start a thread's timer");
}

void Thread::move_to(Vcpu& vcpu) {
  vcpu_ = &vcpu;
  start_tick();
}

void Thread::leave_vcpu() {
  vcpu_ = nullptr;
  id_ = ::gettid();
  caught = {};
  line_wanted_ = false;
  needs_attention = true;
}

void Thread::run() {
  needs_attention = true;
  while (true) {
    // First, since signals and orders can arrive during a long wait.
    cell.shares->throttle.wait_for_turn();
    attend();
    if (finished_) return;
    process.clock.refresh(process.memory.zones().system_area, vcpu_->counter_khz());
    process.answers.before_entry();
    const VcpuExit exit = process.explain(*vcpu_, vcpu_->run());
    process.answers.after_exit();
    process.output.drain();
    switch (exit.kind) {
      case VcpuExit::kSyscall:
        make_syscall();
        break;
      case VcpuExit::kInterrupted:
        needs_attention = true;
        break;
      case VcpuExit::kException:
      case VcpuExit::kBadAccess:
      case VcpuExit::kUnbackedAccess:
        deliver_fault(*this, exit);
        break;
      case VcpuExit::kBroken:
        die_of_signal(SIGSEGV);
    }
  }
}

void Thread::attend() {
  while (needs_attention && !finished_) {
    vcpu_->set_interrupt(false);
    needs_attention = false;
    process.follow_order(*this);
    if (!finished_) deliver_caught_signals(*this);
  }
}

bool Thread::has_caught_signal() const {
  return std::ranges::any_of(caught, [](const siginfo_t& info) { return info.si_signo != 0; });
}

void Thread::make_syscall() {
  const kvm_regs entry = vcpu_->registers();
  const Outcome outcome =
      dispatch(*this, entry.rax, {entry.rdi, entry.rsi, entry.rdx, entry.r10, entry.r8, entry.r9});
  if (!std::exchange(keep_registers_, false)) {
    // A kick is no reason for the guest to see EINTR.
    if (outcome.error() == kRestart || (outcome.error() == EINTR && !has_caught_signal())) {
      vcpu_->registers().rip -= x86::kSyscallLength;
    } else {
      vcpu_->registers().rax = outcome ? *outcome : -outcome.error();
    }
  }
  if (line_wanted_ && !pending_child) report_line();
}

void Thread::report_line() {
  line_wanted_ = false;
  if (!process.line_reporter) return;
  const GuestAddress way_back = process.memory.zones().system_area + CORDON_STUB + CORDON_STUB_SIGRETURN;
  push_signal_frame(*this, {}, {.handler = process.line_reporter, .restorer = way_back}, {});
}

}  // namespace cordon::vmm
