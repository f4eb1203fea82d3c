// The terminal of an action that was run with `tty`. Its controller sees only the usual pipes: process 1
// holds the master, types what comes from the one and passes on to the other what is shown.
#pragma once

#include "vmm/linux/processes/init_service.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

// In the first process: makes a new terminal its three standard streams and its controlling terminal. Throws
// Error.
void attach_console(Thread& thread, TerminalSize size);

// These are for process 1. The second passes on the last output, once no guest is left to print.
void relay_console(ConsoleRelay ends);
void drain_console();

}  // namespace cordon::vmm
