// Sessions are emulated. The scheduler gives each real one a share of the processors (an autogroup), so an
// action with many would take many shares. On the host, a guest's session is only a process group.
#pragma once

#include <sys/types.h>

#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// As setsid, getsid and setpgid.
Outcome start_session();
Outcome session_of(pid_t pid);
Outcome set_process_group(pid_t pid, pid_t group);

// Whether this process is in the group of a session's leader, which has no parent in the session.
bool is_in_orphaned_group();

}  // namespace cordon::vmm
