// Controlling terminals. Sessions are emulated (processes/posix_session.hpp), so to the host no terminal
// controls anything, and the cell sends the signals that Linux would. Groups, stopping and waiting are the
// host's.
#pragma once

#include <optional>
#include <vector>

#include "vmm/linux/processes/init_service.hpp"
#include "vmm/linux/terminals/terminal.hpp"

namespace cordon::vmm {

// The number of a session's controlling terminal, and of this process's.
std::optional<unsigned> terminal_of_session(pid_t session);
std::optional<unsigned> controlling_terminal();
bool is_controlling(const Terminal& terminal);

// As TIOCSCTTY, TIOCNOTTY and TIOCSPGRP.
Outcome take_control(Thread& thread, const Terminal& terminal);
Outcome give_up_control(const Terminal& terminal);
Outcome set_foreground(Thread& thread, const Terminal& terminal, pid_t group);

// Sends a background job SIGTTIN or SIGTTOU, and has its call made again afterwards.
Outcome require_foreground(Thread& thread, const Terminal& terminal, int signal);
void signal_foreground(const TerminalState& terminal, int signal);

// In process 1: sends SIGHUP when a controlling terminal's master closes or its session's leader ends, either
// of which a kill can cause.
class HangUpWatcher {
 public:
  void update(SessionWatch watch);
  void run_until_readable(int fd);

 private:
  struct Watched : SessionWatch {
    pid_t last_foreground = 0;
  };

  static void release(Watched& watched);

  std::vector<Watched> watched_;
};

}  // namespace cordon::vmm
