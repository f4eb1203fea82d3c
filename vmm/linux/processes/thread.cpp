#include "vmm/linux/processes/thread.hpp"

#include <linux/futex.h>

#include <future>
#include <thread>

#include "base/error.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sessions/attribution.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/x86/signal_frame.hpp"

namespace cordon::vmm {
namespace {

thread_local Thread* current_thread = nullptr;

// The new thread begins with the guest's signals blocked. Throws std::system_error.
template <typename Work>
void start_host_thread(Process& process, Work work) {
  block_host_signals();
  needs_attention = true;
  std::thread(std::move(work)).detach();
  // The cell's libc takes a signal for itself along with its first thread.
  constexpr int kSetIdSignal = 33;
  const ProcessLock lock;
  mirror_action(kSetIdSignal, process.state.actions[kSetIdSignal]);
}

}  // namespace

Thread* Thread::current() { return current_thread; }

ProcessState& Thread::state() { return pending_child_ ? pending_child_->state : process_.state; }

void Thread::run_here(Process& process, Vcpu& vcpu, const ThreadImage& image,
                      const std::function<void(Thread&)>& prepare) {
  Thread thread(process);
  thread.vcpu_ = &vcpu;
  thread.signals_ = image.signals;
  thread.id_to_clear_ = image.id_to_clear;
  vcpu.load(image.cpu);
  current_thread = &thread;
  process.join(thread);
  thread.start_tick();
  prepare(thread);
  thread.run();

  block_host_signals();
  current_thread = nullptr;
  host_call(SYS_timer_delete, thread.tick_timer_).ignore_error();
  process.leave(thread);
  if (thread.id_to_clear_ && thread.id_to_clear_.write(0)) {
    host_call(SYS_futex, thread.id_to_clear_.for_kernel(), FUTEX_WAKE, 1).ignore_error();
  }
  process.release_vcpu(thread.vcpu());
}

Outcome Thread::spawn(const ThreadImage& image, std::vector<GuestPtr<pid_t>> id_places) try {
  std::atomic<pid_t>* place = TRY(cell.usage->admit_task());
  const auto started = std::make_shared<std::promise<pid_t>>();
  std::future<pid_t> id = started->get_future();
  const std::string name = this_task()->name.get();
  SpareThreads::Work work = [=, this, turn = current_turn](Vcpu& vcpu) mutable {
    if (turn) act_for(std::move(turn));
    run_here(process_, vcpu, image, [&](Thread& thread) {
      process_.inherit_orders(thread, *this);
      enter_thread(cell.usage->record_for(place), name);
      *place = thread.id();
      for (const GuestPtr<pid_t> id_place : id_places) id_place.write(thread.id()).ignore_error();
      started->set_value(thread.id());
    });
  };
  if (ProcessLock(), process_.spare_threads.hand_over(work)) return id.get();
  Vcpu* vcpu = process_.acquire_vcpu();
  if (!vcpu) {
    *place = 0;
    return Errno{EAGAIN};
  }
  start_host_thread(process_, [vcpu, work = std::move(work)] { work(*vcpu); });
  return id.get();
} catch (const std::exception&) {
  return Errno{EAGAIN};
}

bool Thread::start_server(Process& process, std::function<void(Thread&)> serve) try {
  start_host_thread(process, [&process, serve = std::move(serve)] {
    Thread server(process);
    server.is_server_ = true;
    current_thread = &server;
    serve(server);
  });
  return true;
} catch (const std::system_error&) {
  return false;
}

// The thread leaves the guest every few milliseconds of its running. That bounds how long printed output and
// the throttle can wait.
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
  caught_ = {};
  broker_ = {};
  restarted_connect_ = {};
  line_wanted_ = false;
  needs_attention = true;
}

void Thread::run() {
  needs_attention = true;
  while (true) {
    // First, since signals and orders can arrive during a long wait.
    cell.shares->throttle.wait_for_turn();
    // An order may end the thread, and a signal changes the registers that it enters with.
    handle_interruptions();
    if (finished_) return;
    // Last before entry, so that the guest finds no stale clock.
    process_.clock.refresh(process_.memory.zones().system_area, vcpu_->counter_khz());
    note_in_guest(true);
    const Mailboxes::Clock::time_point entered = Mailboxes::Clock::now();
    const VcpuExit exit = process_.explain(*vcpu_, vcpu_->run());
    // What the guest printed came before this call or fault, and so must reach the host before it.
    process_.output.drain();
    switch (exit.kind) {
      case VcpuExit::kSyscall:
        make_syscall(exit, Mailboxes::Clock::now() - entered);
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

void Thread::handle_interruptions() {
  while (needs_attention && !finished_) {
    // Both are cleared before the work, so that a signal during it brings another round.
    vcpu_->set_interrupt(false);
    needs_attention = false;
    process_.follow_order(*this);
    if (finished_) return;
    for (siginfo_t& slot : caught_) {
      if (slot.si_signo != 0) deliver_signal(*this, std::exchange(slot, {}));
    }
    // Unless a handler's frame has taken it, to restore when the handler returns.
    signals_.mask = std::exchange(signals_.mask_to_restore, {}).value_or(signals_.mask);
    mirror_mask(*this);
  }
}

void Thread::catch_signal(const siginfo_t& info) {
  // A server cannot block the two signals that end a wild copy, so it passes them on when they are sent.
  if (is_server_) return host_call(SYS_tgkill, ::getpid(), ::getpid(), info.si_signo).ignore_error();
  caught_[info.si_signo == SIGSEGV ? 1 : info.si_signo == SIGBUS ? 2 : 0] = info;
}

bool Thread::has_caught_signal() const {
  return std::ranges::any_of(caught_, [](const siginfo_t& info) { return info.si_signo != 0; });
}

void Thread::make_syscall(const VcpuExit& exit, Mailboxes::Clock::duration in_guest) {
  const std::uint64_t number = vcpu_->registers().syscall_number();
  if (number != SYS_execve) refused_program_.clear();
  const std::optional<Outcome> served =
      exit.mailbox ? process_.mailboxes.collect(*exit.mailbox, *this) : std::nullopt;
  if (!exit.redirected) process_.hot_sites.note_call(number, vcpu_->registers().instruction());
  note_in_guest(false);
  const Outcome outcome = served ? *served : dispatch(*this, number, vcpu_->registers().syscall_arguments());
  if (!served) process_.mailboxes.note_exit(number, in_guest);
  if (!std::exchange(keep_registers_, false)) {
    if (restarts(outcome)) {
      vcpu_->registers().restart_syscall();
    } else {
      vcpu_->registers().set_result(return_value(outcome));
    }
  }
  if (line_wanted_ && !pending_child_) report_line();
}

void Thread::report_line() {
  line_wanted_ = false;
  if (!process_.line_reporter) return;
  const GuestAddress way_back = process_.memory.zones().system_area + CORDON_STUB + CORDON_STUB_SIGRETURN;
  push_signal_frame(*vcpu_, signals_, {}, {.handler = process_.line_reporter, .restorer = way_back}, {});
}

}  // namespace cordon::vmm
