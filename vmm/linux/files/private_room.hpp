// Keeps the guest out of the private file system's reserve.
#pragma once

#include <cstdint>

#include "vmm/linux/result.hpp"
#include "vmm/view/private_reserve.hpp"

namespace cordon::vmm {

std::uint64_t private_bytes_for(std::uint64_t disk_limit);
std::uint64_t private_inodes_for(std::uint64_t disk_limit);

// Before the guest makes a name, a nameless file or an attribute there. Fails with ENOSPC.
Outcome require_private_inode();

// Whether the reserve has gone too. Only what no call announces, such as a write to a mapping, can take it.
bool is_reserve_spent();

}  // namespace cordon::vmm
