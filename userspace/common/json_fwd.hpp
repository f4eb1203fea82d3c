#pragma once

#include <nlohmann/json_fwd.hpp>

namespace cordon {

// Keeps members in the order they were added, so output reads as it was written.
using Json = nlohmann::ordered_json;

}  // namespace cordon
