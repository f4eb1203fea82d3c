// Labels and restrictions (bpf/labels.h), for when the cell enforces them.
#pragma once

#include "vmm/linux/access/decision.hpp"
#include "vmm/linux/files/descriptors.hpp"

namespace cordon::vmm {

// The verdict as the restrictions leave it. If it still allows, the labels have been given.
cordon_verdict heed_marks(const Decision& decision);

// For a file that is about to be opened for writing, or a new socket. It is empty if no restriction could
// come to close that, or if the kernel enforces.
Outlet new_outlet(unsigned restrictions);
Outlet new_socket_outlet();

// For a file that goes where its Outlet cannot follow: into a mapping, or to another process.
void keep_outlet_for_ever(const OpenFile& file);

}  // namespace cordon::vmm
