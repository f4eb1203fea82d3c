// The guest's own files in /etc, which say who its users are and where it looks host names up,
// and keep the host's crash reporter out.
#pragma once

#include <string>

namespace cordon::vmm {

// For a path that is_own_etc_file. Writes it, unless it is there.
void synthesise_etc_file(const std::string& path);

}  // namespace cordon::vmm
