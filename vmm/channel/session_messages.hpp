// What the controller says to the cell of a session, once that has sent Opened. Each action has a channel of
// its own, which carries the messages of messages.hpp, and closes with the action's last thread or process.
#pragma once

#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

// Start and Release follow on `channel`. The interpreter gets this on the cell's channel, and process 1,
// which forks commands, on Jailed::launcher.
struct Join {
  std::uint32_t action = 0;      // from 1, in order
  std::uint32_t interrupts = 0;  // how many were sent before this
  std::uint32_t process_limit = 0;
  Fd channel;
  Fd input, output, errors;  // the guest's ends of three pipes
  CORDON_FIELDS(action, interrupts, process_limit, channel, input, output, errors)
};

// Kills the processes of an action, and if it is the interpreter's turn, sends that SIGINT.
struct Interrupt {
  std::uint32_t action = 0;
  bool is_turn = false;
  CORDON_FIELDS(action, is_turn)
};

using LauncherMessage = std::variant<Join, Interrupt>;

}  // namespace cordon::vmm
