// Set-aside events leave a sink's list only when they are delivered, or when a gap in the log counts them.
#pragma once

#include <cstdint>
#include <string>

#include "userspace/audit/log.hpp"

namespace cordon::audit {

// Those whose records are no longer in the log. Returns how many there were.
std::uint64_t write_off_deleted(Log& log, const std::string& sink);

// All of them, because an operator said so. Returns how many there were.
std::uint64_t write_off_all(Log& log, const std::string& sink);

}  // namespace cordon::audit
