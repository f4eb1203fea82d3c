#pragma once

#include <string>

#include "userspace/common/json_fwd.hpp"

namespace cordon::broker {

// Compact JSON with sorted keys, in which equal values have equal text: 1.0 is written 1.
std::string canonical_json(const Json& value);

// Whether it is a number with no fraction, however it is written.
bool is_whole(const Json& value);

}  // namespace cordon::broker
