// Standard input that is not the cell's pipe: /dev/null, or a file that the caller has handed over.
#pragma once

#include "vmm/channel/messages.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

// Where /dev/stdin leads for such a file. The policy need not grant the file, so its own name would not do.
inline constexpr const char* kInputFile = "/run/cordon/stdin";

// Returns the action's standard input, or nothing for the pipe, and notes what it is. Throws Error.
Fd take_standard_input(Start& start);

bool has_input_file();
bool is_input_file(const OpenFile& file);
// Writes a stand-in at kInputFile, for all but opening it.
void synthesise_input_file();
// As an open of kInputFile to read it.
Outcome reopen_input_file(Thread& thread, bool close_on_exec);

}  // namespace cordon::vmm
