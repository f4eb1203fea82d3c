#include "vmm/linux/processes/signals.hpp"

#include <sched.h>

#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/x86/signal_frame.hpp"

// In x86/host_call_entry.S.
extern "C" const char cordon_signal_return[];

namespace cordon::vmm {
namespace {

// The cell always catches these: the first two end a copy from a wild guest pointer.
constexpr SignalSet kAlwaysCaught = signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(kKickSignal);
constexpr std::uint64_t kHasRestorer = 0x04000000;

// It fails for SIGKILL and SIGSTOP, which no guest can change either.
void set_host_action(int signal, const SignalAction& action) {
  host_call(SYS_rt_sigaction, signal, &action, nullptr, sizeof(SignalSet)).ignore_error();
}

void on_host_signal(int signal, siginfo_t* info, void* raw_context) {
  auto& context = *static_cast<ucontext_t*>(raw_context);
  if ((signal == SIGSEGV || signal == SIGBUS) && info->si_code > 0) {
    if (!GuestMemory::recover(context)) set_host_action(signal, {});
    return;
  }
  Thread* thread = Thread::current();
  if (!thread) return;
  if (signal != kKickSignal) {
    thread->catch_signal(*info);
    // The rest stay queued in the kernel until this one is delivered.
    const SignalSet others = ~kAlwaysCaught;
    std::memcpy(&context.uc_sigmask, &others, sizeof others);
  }
  needs_attention = true;
  if (thread->has_vcpu()) thread->vcpu().set_interrupt(true);
  cancel_blocking_call(context);
}

SignalAction action_of(Thread& thread, int signal) {
  const ProcessLock lock;
  return thread.state().actions[signal];
}

void run_handler(Thread& thread, const siginfo_t& info, const SignalAction& action, const VcpuExit& cause) {
  if (!push_signal_frame(thread.vcpu(), thread.signals(), info, action, cause)) die_of_signal(SIGSEGV);
  thread.signals().mask |= action.mask | (action.flags & SA_NODEFER ? 0 : signal_bit(info.si_signo));
  if (action.flags & SA_RESETHAND) {
    const ProcessLock lock;
    thread.state().actions[info.si_signo].handler = 0;
    mirror_action(info.si_signo, thread.state().actions[info.si_signo]);
  }
}

}  // namespace

// The kernel refuses while the user's queue of signals is full, and the sender would then wait for ever.
void kick(pid_t thread) {
  while (host_call(SYS_tgkill, ::getpid(), thread, kKickSignal).error() == EAGAIN) ::sched_yield();
}

void mirror_action(int signal, const SignalAction& action) {
  // With the guest's SA_RESTART, the kernel itself tells which interrupted calls restart and which give
  // EINTR. Of several signals the first decides, so a kick must not.
  const std::uint64_t flags =
      signal == kKickSignal ? SA_RESTART : action.flags & (SA_RESTART | SA_NOCLDSTOP | SA_NOCLDWAIT);
  if (!action.has_handler() && !(kAlwaysCaught & signal_bit(signal))) {
    set_host_action(signal, {action.handler, flags});
    return;
  }
  set_host_action(signal,
                  {reinterpret_cast<std::uintptr_t>(on_host_signal), flags | SA_SIGINFO | kHasRestorer,
                   reinterpret_cast<std::uintptr_t>(cordon_signal_return), ~SignalSet{0}});
}

void tell_untouched_signals(GuestAddress system_area, const SignalActions& actions) {
  std::uint64_t untouched = 0;
  for (int signal = 1; signal < kKickSignal; ++signal)
    untouched |= std::uint64_t{!actions[signal].handler} << signal;
  GuestPtr<std::uint64_t>{system_area + CORDON_UNTOUCHED_SIGNALS}.write(untouched).ignore_error();
}

void touch_signal(GuestAddress system_area, int signal) {
  const GuestPtr<std::uint64_t> place{system_area + CORDON_UNTOUCHED_SIGNALS};
  const std::uint64_t bit = signal_bit(signal) << 1;
  if (const Result<std::uint64_t> untouched = place.read(); untouched && (*untouched & bit))
    place.write(*untouched & ~bit).ignore_error();
}

void mirror_actions(const SignalActions& actions) {
  for (int signal = 1; signal <= kKickSignal; ++signal) mirror_action(signal, actions[signal]);
}

SignalSet host_mask(SignalSet mask) { return mask & ~kAlwaysCaught; }

void block_host_signals(SignalSet mask) {
  host_call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask).ignore_error();
}

void mirror_mask(Thread& thread) {
  if (thread.pending_child()) return;
  const SignalSet mask = host_mask(thread.signals().mask);
  blocking_host_call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask).ignore_error();
}

void deliver_signal(Thread& thread, const siginfo_t& info) {
  const int signal = info.si_signo;
  const SignalAction action = action_of(thread, signal);
  if (kAlwaysCaught & signal_bit(signal)) {
    if (action.handler == 0) die_of_signal(signal);
    if (action.has_handler()) run_handler(thread, info, action, {});
  } else if (action.has_handler() && !(thread.signals().mask & signal_bit(signal)) &&
             !thread.pending_child()) {
    run_handler(thread, info, action, {});
  } else {
    // The guest changed its mind after the signal was caught, so the kernel gets it back. With its queue
    // full, it drops this as it would any other.
    host_call(SYS_rt_tgsigqueueinfo, ::getpid(), ::gettid(), signal, &info).ignore_error();
  }
}

void deliver_fault(Thread& thread, const VcpuExit& exit) {
  const siginfo_t info =
      describe_fault(exit, thread.vcpu().registers(), thread.process().memory.is_mapped(exit.address, 1));
  const SignalAction action = action_of(thread, info.si_signo);
  if (!action.has_handler() || (thread.signals().mask & signal_bit(info.si_signo)))
    die_of_signal(info.si_signo);
  run_handler(thread, info, action, exit);
  mirror_mask(thread);
}

void die_of_signal(int signal) {
  set_host_action(signal, {});
  block_host_signals(~signal_bit(signal));
  host_call(SYS_tgkill, ::getpid(), ::gettid(), signal).ignore_error();
  ::_exit(128 + signal);
}

}  // namespace cordon::vmm
