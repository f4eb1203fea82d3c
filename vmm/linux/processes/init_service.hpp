// What process 1 does for the others: it outlives them, and Landlock does not bind it. It starts a thread for
// this at the first request, so most actions never pay for one.
#pragma once

#include <sys/types.h>

#include <variant>

#include "vmm/channel/messages.hpp"
#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// For the text of a task's `stat` in the host's /proc. The reply is empty unless the task is this cell's.
struct StatRequest {
  Fd reply;
  std::int32_t host_id = 0;  // 0 for process 1
  bool whole_process = false;
  CORDON_FIELDS(reply, host_id, whole_process)
};

// A session has taken a controlling terminal or, with no descriptors, has given it up.
struct SessionWatch {
  std::uint32_t terminal = 0;
  std::int32_t session = 0;
  Fd slave;
  Fd leader;  // pidfd
  CORDON_FIELDS(terminal, session, slave, leader)
};

// To join the action's own terminal to its standard pipes.
struct ConsoleRelay {
  Fd master, slave, input, output;
  Fd started;  // gets a message once the relay runs
  CORDON_FIELDS(master, slave, input, output, started)
};

using InitRequest = std::variant<StatRequest, SessionWatch, ConsoleRelay>;

// In process 1, before it forks and after.
Fd open_init_service();
void offer_init_service(Fd requests);
// For process 1's handlers, which allocate, and so must not interrupt each other.
void handle_alone(int signal, void (*handler)(int));

Outcome ask_init(InitRequest request);

}  // namespace cordon::vmm
