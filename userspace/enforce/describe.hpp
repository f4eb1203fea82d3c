#pragma once

#include <cstdint>
#include <string>

#include "userspace/common/violation.hpp"

namespace cordon::enforce {

inline constexpr const char* kKernelEnforcer = "bpf-lsm";
inline constexpr const char* kCellEnforcer = "vmm";

// Puts an Event or a vmm::Access into words. Throws Error if `operation` is no cordon_operation.
Violation describe(std::uint32_t operation, std::string target, std::string rule, std::string enforcer);

}  // namespace cordon::enforce
