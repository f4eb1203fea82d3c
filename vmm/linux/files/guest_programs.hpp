#pragma once

#include <string>

namespace cordon::vmm {

// Writes Cordon's commands, or its files for Node, if `path` is in their folder and they are not there yet.
// Returns whether it is such a path.
bool synthesise_guest_programs(const std::string& path);

}  // namespace cordon::vmm
