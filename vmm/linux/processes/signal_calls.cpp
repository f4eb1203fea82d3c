// Sending, catching and blocking signals.
#include <sys/signalfd.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/posix_session.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/processes/waiting.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/x86/signal_frame.hpp"

namespace cordon::vmm {
namespace {

Outcome sys_rt_sigaction(Thread& thread, int signal, GuestPtr<SignalAction> wanted,
                         GuestPtr<SignalAction> previous, std::size_t set_size) {
  if (set_size != sizeof(SignalSet)) return Errno{EINVAL};
  const std::optional<SignalAction> next = wanted ? std::optional(TRY(wanted.read())) : std::nullopt;
  if (signal < 1 || signal > kKickSignal || (next && (signal == SIGKILL || signal == SIGSTOP)))
    return Errno{EINVAL};
  if (signal == kKickSignal && next && next->has_handler()) return Errno{EINVAL};
  const ProcessLock lock;
  const SignalAction old = thread.state().actions[signal];
  if (next) {
    touch_signal(thread.process().memory.zones().system_area, signal);
    thread.state().actions[signal] = *next;
    if (!thread.pending_child()) mirror_action(signal, *next);
  }
  return previous.write_unless_null(old);
}

Outcome sys_rt_sigprocmask(Thread& thread, int how, GuestPtr<SignalSet> wanted, GuestPtr<SignalSet> previous,
                           std::size_t set_size) {
  if (set_size != sizeof(SignalSet)) return Errno{EINVAL};
  const SignalSet old = thread.signals().mask;
  if (wanted) {
    const SignalSet set = TRY(read_signal_set(wanted, set_size));
    if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) return Errno{EINVAL};
    thread.signals().mask = how == SIG_BLOCK ? old | set : how == SIG_UNBLOCK ? old & ~set : set;
    mirror_mask(thread);
  }
  return previous.write_unless_null(old);
}

Outcome sys_rt_sigreturn(Thread& thread) {
  if (!pop_signal_frame(thread.vcpu(), thread.signals())) die_of_signal(SIGSEGV);
  thread.keep_registers();
  mirror_mask(thread);
  return 0;
}

Outcome sys_sigaltstack(Thread& thread, GuestPtr<AlternateStack> wanted, GuestPtr<AlternateStack> previous) {
  constexpr std::uint64_t kSmallestStack = 2048;
  AlternateStack old = thread.signals().stack;
  old.flags = old.flags_at(thread.vcpu().registers().stack());
  if (wanted) {
    const AlternateStack next = TRY(wanted.read());
    if (old.flags == SS_ONSTACK) return Errno{EPERM};
    if (next.flags != 0 && next.flags != SS_ONSTACK && next.flags != SS_DISABLE) return Errno{EINVAL};
    if (next.flags != SS_DISABLE && next.size < kSmallestStack) return Errno{ENOMEM};
    thread.signals().stack = next.flags == SS_DISABLE ? AlternateStack() : next;
  }
  return previous.write_unless_null(old);
}

Outcome sys_rt_sigsuspend(Thread& thread, GuestPtr<SignalSet> mask, std::size_t set_size) {
  TRY(read_signal_set(mask, set_size));
  return wait_under_mask(thread, mask, set_size, [](const SignalSet* for_host) {
    return blocking_host_call(SYS_rt_sigsuspend, for_host, sizeof(SignalSet));
  });
}

Outcome sys_rt_sigtimedwait(Thread&, GuestPtr<SignalSet> set, GuestPtr<siginfo_t> info,
                            GuestPtr<timespec> timeout, std::size_t set_size) {
  const SignalSet wanted = host_mask(TRY(read_signal_set(set, set_size)));
  return blocking_host_call(SYS_rt_sigtimedwait, &wanted, info.for_kernel(), timeout.for_kernel(), set_size);
}

Outcome sys_signalfd4(Thread& thread, GuestFd fd, GuestPtr<SignalSet> set, std::size_t set_size, int flags) {
  const SignalSet wanted = host_mask(TRY(read_signal_set(set, set_size)));
  if (fd == GuestFd{-1})
    return thread.adopt(host_call(SYS_signalfd4, -1, &wanted, set_size, flags), flags & SFD_CLOEXEC);
  TRY(host_call(SYS_signalfd4, TRY(thread.file(fd))->fd(), &wanted, set_size, flags));
  return static_cast<long>(fd);
}

// Only real-time signals pile up.
Outcome admit_signal(int signal) {
  return signal >= __SIGRTMIN ? cell.shares->quota.admit_queued_signal() : 0;
}

// Linux does not let an orphaned group suspend itself, since no shell would continue it. The host cannot
// tell, as sessions are emulated.
bool suspends_orphan(Thread& thread, pid_t target, int signal) {
  if (signal != SIGTSTP || (thread.signals().mask & signal_bit(signal))) return false;
  const ProcessLock lock;
  return (target == 0 || target == ::getpid() || target == -::getpgid(0)) &&
         thread.state().actions[signal].handler == 0 && is_in_orphaned_group();
}

template <long Number>
Outcome signal_one(Thread& thread, pid_t id, int signal) {
  if (suspends_orphan(thread, id, signal)) return 0;
  TRY(admit_signal(signal));
  return host_call(Number, id, signal);
}

Outcome sys_tgkill(Thread& thread, pid_t pid, pid_t id, int signal) {
  if (id == thread.id() && suspends_orphan(thread, pid, signal)) return 0;
  TRY(admit_signal(signal));
  return host_call(SYS_tgkill, pid, id, signal);
}

// The cell tells its own faults from the guest's signals by their code, so a guest may not make one up.
Result<siginfo_t> read_queued(GuestPtr<siginfo_t> info) {
  const siginfo_t queued = TRY(info.read());
  if (queued.si_code >= 0) return Errno{EPERM};
  return queued;
}

Outcome sys_rt_sigqueueinfo(Thread&, pid_t pid, int signal, GuestPtr<siginfo_t> info) {
  const siginfo_t queued = TRY(read_queued(info));
  TRY(admit_signal(signal));
  return host_call(SYS_rt_sigqueueinfo, pid, signal, &queued);
}

Outcome sys_rt_tgsigqueueinfo(Thread&, pid_t pid, pid_t id, int signal, GuestPtr<siginfo_t> info) {
  const siginfo_t queued = TRY(read_queued(info));
  TRY(admit_signal(signal));
  return host_call(SYS_rt_tgsigqueueinfo, pid, id, signal, &queued);
}

Outcome sys_pidfd_send_signal(Thread& thread, GuestFd fd, int signal, GuestPtr<siginfo_t> info,
                              unsigned flags) {
  const FileRef file = TRY(thread.file(fd));
  const siginfo_t queued = info ? TRY(read_queued(info)) : siginfo_t();
  TRY(admit_signal(signal));
  return host_call(SYS_pidfd_send_signal, file->fd(), signal, info ? &queued : nullptr, flags);
}

constexpr Syscall kSignalCalls[] = {
    CHECKED(rt_sigaction, "Signal 64 is the cell's, and cannot be caught"),
    CHECKED(rt_sigprocmask),
    CHECKED(rt_sigreturn),
    EMULATED(sigaltstack),
    CHECKED(rt_sigsuspend),
    CHECKED(rt_sigtimedwait),
    FORWARDED(rt_sigpending, kBuffer, kValue),
    CHECKED(signalfd4),
    FORWARDED(pause),
    CALL(kill, signal_one<SYS_kill>, kForwarded),
    CALL(tkill, signal_one<SYS_tkill>, kForwarded),
    CHECKED(tgkill),
    CHECKED(rt_sigqueueinfo),
    CHECKED(rt_tgsigqueueinfo),
    CHECKED(pidfd_send_signal),
};

}  // namespace

std::span<const Syscall> signal_calls() { return kSignalCalls; }

}  // namespace cordon::vmm
