// The steps that turn a process into a cell, in their order. Each throws Error.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "base/fd.hpp"

namespace cordon::vmm {

struct Identity {
  uid_t user = 0;
  gid_t group = 0;
  std::vector<gid_t> groups;
};

// In the spawner: gains the right to make namespaces, by entering a user namespace unless it has the right
// already.
void gain_namespace_rights(const Identity& identity);

// Like fork, but the child is process 1 of new PID and mount namespaces, in the folder `cgroup` unless
// that is -1. The parent gets its pidfd in `child`.
pid_t fork_into_namespaces(int cgroup, Fd& child);

// Returns the root of a new tmpfs that belongs to `identity` and is mounted nowhere, and makes it the working
// folder.
Fd enter_private_file_system(const Identity& identity, std::uint64_t size, std::uint64_t inodes);

// Covers the host's /dev/pts with an empty one that holds at most `most` terminals, and returns its device. 0
// if the host has no such folder.
dev_t mount_private_terminals(unsigned most);

// Takes on the identity, and gives up every capability for good.
void drop_privileges(const Identity& identity);

// Makes this process die with its parent. It goes after drop_privileges, which would undo it.
void die_with_parent(const Fd& parent_pidfd);

}  // namespace cordon::vmm
