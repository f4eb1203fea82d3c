#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// Fails with `error`, and lists `name` under the result's `unsupported`. It is for what Linux has and the
// cell lacks. An argument that Linux would refuse too, or that programs try and do without, gets a plain
// Errno.
Errno unsupported(int error, const std::string& name);

// For a flag, option or request that is known by number: the result then says "ioctl 0x5412".
Errno unsupported(int error, std::string_view call, std::uint64_t number);

}  // namespace cordon::vmm
