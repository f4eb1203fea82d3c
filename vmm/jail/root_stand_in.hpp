#pragma once

#include <cstdint>
#include <vector>

namespace cordon::vmm {

// In a root caller's spawner, before anything else: enters a user namespace that differs from the host's only
// by swap_root, and restates the ids in its terms. The kernel then shows the guest an ordinary user in every
// call. Where the host allows no such namespace nothing changes, since no right depends on it.
// Throws Error.
void stand_in_for_root(std::uint32_t& user, std::uint32_t& group, std::vector<std::uint32_t>& groups);
bool stands_in_for_root();

}  // namespace cordon::vmm
