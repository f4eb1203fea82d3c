// An action's standard streams, where they are not its cell's pipes.
#pragma once

#include "userspace/controller/runner.hpp"

namespace cordon::controller {

// `is_fed` says that the caller has input to send. Throws Error.
void choose_standard_streams(vmm::Start& start, const ActionRequest& request, bool is_fed);

// For a cell that was started with a terminal.
void resize_terminal(const vmm::Jailed& jail, vmm::TerminalSize size);

}  // namespace cordon::controller
