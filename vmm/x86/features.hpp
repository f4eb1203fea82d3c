#pragma once

#include <string>

namespace cordon::vmm::x86 {

// The instruction sets that a guest may use, as Linux names them in /proc/cpuinfo, with a space before each.
std::string feature_flags();

bool is_emulated_by_qemu();

}  // namespace cordon::vmm::x86
