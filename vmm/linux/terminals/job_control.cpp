#include "vmm/linux/terminals/job_control.hpp"

#include <poll.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/process_lock.hpp"
#include "vmm/linux/processes/posix_session.hpp"

namespace cordon::vmm {
namespace {

// The session whose terminal this process, or an ancestor, has let go of without being its leader.
std::atomic<pid_t> session_left = 0;

pid_t own_session() { return static_cast<pid_t>(*session_of(0)); }

void send_hang_up(pid_t target) {
  if (target == 0) return;
  ::kill(target, SIGHUP);
  ::kill(target, SIGCONT);
}

// Returns the group that was in the foreground, or 0 if the terminal is no longer this session's.
pid_t free_terminal(TerminalState& terminal, pid_t session) {
  if (terminal.session != session) return 0;
  const pid_t foreground = terminal.foreground.exchange(0);
  terminal.session = 0;
  return foreground;
}

bool group_is_in_session(pid_t group, pid_t session) {
  if (const Outcome leaders = session_of(group)) return *leaders == session;
  return std::ranges::any_of(cell.usage->tasks.live(), [&](const TaskRecord* task) {
    const Outcome members = session_of(task->process);
    return ::getpgid(task->process) == group && members && *members == session;
  });
}

}  // namespace

std::optional<unsigned> terminal_of_session(pid_t session) {
  for (unsigned number = 0; number < kMostTerminals; ++number) {
    if (cell.usage->terminals.states[number].session == session) return number;
  }
  return std::nullopt;
}

std::optional<unsigned> controlling_terminal() {
  const pid_t session = own_session();
  return session == session_left ? std::nullopt : terminal_of_session(session);
}

bool is_controlling(const Terminal& terminal) { return controlling_terminal() == terminal.number; }

Outcome take_control(Thread& thread, const Terminal& terminal) {
  const pid_t self = ::getpid();
  if (thread.pending_child() || own_session() != self) return Errno{EPERM};
  if (controlling_terminal()) return is_controlling(terminal) ? Outcome(0) : Errno{EPERM};
  SessionWatch watch{terminal.number, self};
  watch.slave = TRY(terminal.is_master ? terminal.open_slave(O_RDONLY | O_NONBLOCK)
                                       : own(host_call(SYS_fcntl, terminal.fd, F_DUPFD_CLOEXEC, 0)));
  watch.leader = TRY(own(host_call(SYS_pidfd_open, self, 0)));

  TerminalState& state = terminal.state();
  // Process 1 may not yet have noticed that the last leader has gone.
  pid_t last = state.session;
  if ((last != 0 && ::kill(last, 0) == 0) || !state.session.compare_exchange_strong(last, self))
    return Errno{EPERM};
  state.foreground = self;
  const Outcome watched = ask_init(std::move(watch));
  if (!watched) free_terminal(state, self);
  return watched;
}

Outcome give_up_control(const Terminal& terminal) {
  if (terminal.is_master || !is_controlling(terminal)) return Errno{ENOTTY};
  const pid_t session = own_session();
  if (session != ::getpid()) {
    session_left = session;
    return 0;
  }
  TRY(ask_init(SessionWatch{terminal.number, session}));
  send_hang_up(-free_terminal(terminal.state(), session));
  return 0;
}

Outcome set_foreground(Thread& thread, const Terminal& terminal, pid_t group) {
  if (!is_controlling(terminal)) return Errno{ENOTTY};
  if (const Outcome admitted = require_foreground(thread, terminal, SIGTTOU); !admitted)
    return Errno{admitted.error() == EIO ? ENOTTY : admitted.error()};
  if (group < 0) return Errno{EINVAL};
  if (group == 0 || (::kill(-group, 0) < 0 && ::kill(group, 0) < 0)) return Errno{ESRCH};
  if (!group_is_in_session(group, own_session())) return Errno{EPERM};
  if (terminal.state().foreground.exchange(group) == group) return 0;
  // The host would let a job that was stopped in a read go on with it in the background.
  for (const TaskRecord* reader : cell.usage->tasks.terminal_readers())
    host_call(SYS_tgkill, reader->process.load(), reader->id.load(), kKickSignal).ignore_error();
  return 0;
}

Outcome require_foreground(Thread& thread, const Terminal& terminal, int signal) {
  if (terminal.is_master || !is_controlling(terminal)) return 0;
  const pid_t group = ::getpgid(0), foreground = terminal.state().foreground;
  if (group == foreground || foreground == 0) return 0;
  const SignalAction action = (ProcessLock(), thread.state().actions[signal]);
  const bool is_ignored = action.handler == reinterpret_cast<std::uintptr_t>(SIG_IGN);
  if (is_ignored || (thread.signals().mask & signal_bit(signal)))
    return signal == SIGTTIN ? Errno{EIO} : Outcome(0);
  // The leader's group is orphaned: nobody would continue it.
  if (group == terminal.state().session || thread.pending_child()) return Errno{EIO};
  TRY(host_call(SYS_kill, -group, signal));
  return Errno{action.has_handler() && !(action.flags & SA_RESTART) ? EINTR : kRestart};
}

void signal_foreground(const TerminalState& terminal, int signal) {
  const pid_t group = terminal.foreground;
  const bool is_orphaned = group == terminal.session;
  if (group != 0 && !(signal == SIGTSTP && is_orphaned)) ::kill(-group, signal);
}

void HangUpWatcher::update(SessionWatch watch) {
  std::erase_if(watched_, [&](const Watched& old) { return old.session == watch.session; });
  if (watch.leader && watch.terminal < kMostTerminals) watched_.push_back({std::move(watch)});
}

// The open slave has kept the terminal's number from being used again.
void HangUpWatcher::release(Watched& watched) {
  if (!watched.slave) return;
  watched.last_foreground = free_terminal(cell.usage->terminals.states[watched.terminal], watched.session);
  watched.slave.reset();
}

void HangUpWatcher::run_until_readable(int fd) {
  for (;;) {
    std::vector<pollfd> events;
    for (const Watched& watched : watched_) {
      events.push_back({watched.slave.get(), 0, 0});
      events.push_back({watched.leader.get(), POLLIN, 0});
    }
    events.push_back({fd, POLLIN, 0});
    if (::ppoll(events.data(), events.size(), nullptr, nullptr) < 0) continue;
    for (std::size_t i = 0; i < watched_.size(); ++i) {
      Watched& watched = watched_[i];
      const bool master_closed = events[2 * i].revents, leader_ended = events[2 * i + 1].revents;
      if (!master_closed && !leader_ended) continue;
      release(watched);
      send_hang_up(leader_ended ? -watched.last_foreground : watched.session);
      if (leader_ended) watched.leader.reset();
    }
    std::erase_if(watched_, [](const Watched& watched) { return !watched.leader; });
    if (events.back().revents) return;
  }
}

}  // namespace cordon::vmm
