// Where an open file or folder of the guest's /proc must differ from an ordinary one.
#pragma once

#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

// After a seek to the start. Monitors such as top keep a report open, and expect new figures at each reading.
void refresh_report(Thread& thread, const OpenFile& file);

// After getdents64. ps and pgrep print processes in the order in which /proc lists them.
Outcome sort_process_listing(const OpenFile& folder, GuestBytes entries, std::size_t size);

}  // namespace cordon::vmm
