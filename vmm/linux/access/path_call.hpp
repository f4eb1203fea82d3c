// The host calls that Landlock judges. It ties each rule to an inode and a domain can never be widened, so a
// granted file or folder that the host replaces would be out of reach for good. Process 1 is in no domain: it
// then makes such a call for the guest's process, in a child that is bound to the same roots as they are now.
#pragma once

#include <string>

#include "vmm/channel/messages.hpp"
#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// A last name in a folder or, with no name, the file that the descriptor itself holds.
struct PinnedName {
  int fd = -1;
  std::string name;
};

struct PathCall {
  long number = 0;  // openat, mkdirat, mknodat, symlinkat, unlinkat, linkat, renameat2 or truncate
  PinnedName target;
  PinnedName source;  // of a link or rename; for a symbolic link, only its text
  int flags = 0;
  std::uint64_t mode_or_size = 0;
};

Outcome make_path_call(const PathCall& call);

// In process 1, before it forks. Returns the end that it serves, which its child must close. Throws Error.
Fd open_relay();
// In process 1, which from then on must do nothing but wait, since a signal handler does the work.
void serve_relay(Fd requests);
// In a child of process 1 that is to run a guest.
void leave_relay();
// Before the action's code runs. Only this first message can set the relay's bound. Throws Error.
void bound_relay(const std::vector<Root>& roots);
// The kernel has no way to read a umask without changing it.
void note_umask(mode_t mask);

}  // namespace cordon::vmm
