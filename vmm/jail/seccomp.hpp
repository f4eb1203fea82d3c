#pragma once

#include <linux/filter.h>

#include <span>
#include <vector>

namespace cordon::vmm {

using SeccompProgram = std::vector<sock_filter>;

// Allows the guest's forwarded calls and ioctls, and what the cell needs for itself. Anything else kills the
// process.
SeccompProgram compile_seccomp(std::span<const unsigned> forwarded_calls,
                               std::span<const unsigned> forwarded_ioctls);

void load_seccomp(SeccompProgram program);

}  // namespace cordon::vmm
