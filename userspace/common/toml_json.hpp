#pragma once

#include "userspace/common/json_fwd.hpp"
#include "userspace/common/toml.hpp"

namespace cordon {

// Throws Error for what JSON cannot hold: a date, a time, inf or nan.
Json json_of(const toml::node& node);

}  // namespace cordon
