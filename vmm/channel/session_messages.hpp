// What the controller says to the cell of a session, once that has sent Opened. Each action has a channel of
// its own, which carries the messages of messages.hpp, and closes with the action's last thread or process.
#pragma once

#include <chrono>

#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

// The interpreter gets this on the cell's channel, and then TurnStart on `channel`. Process 1, which forks
// commands, gets it on Jailed::launcher, and the command then gets Start and Release.
struct Join {
  std::uint32_t action = 0;      // from 1, in order
  std::uint32_t interrupts = 0;  // how many were sent before this
  std::uint32_t process_limit = 0;
  Fd channel;
  Fd input, output, errors;  // the guest's ends of three pipes
  CORDON_FIELDS(action, interrupts, process_limit, channel, input, output, errors)
};

// The interpreter is confined already, so it has nothing to do before the action is on record.
struct TurnStart {
  Start start;
  std::chrono::steady_clock::time_point deadline;
  CORDON_FIELDS(start, deadline)
};

// When process 1 is to kill a command's processes, unless the first has ended by then.
struct CommandDeadline {
  std::uint32_t action = 0;
  std::chrono::steady_clock::time_point time;
  CORDON_FIELDS(action, time)
};

// Code may be in a library's long call, or catch the first KeyboardInterrupt to tidy up.
inline constexpr std::chrono::seconds kBetweenInterrupts{1};
inline constexpr int kMostInterrupts = 3;

// Kills the processes of an action, and if it is the interpreter's turn, sends that SIGINT.
struct Interrupt {
  std::uint32_t action = 0;
  bool is_turn = false;
  CORDON_FIELDS(action, is_turn)
};

using LauncherMessage = std::variant<Join, CommandDeadline, Interrupt>;

}  // namespace cordon::vmm
