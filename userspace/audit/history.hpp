#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/common/json_fwd.hpp"

namespace cordon::audit {

// Calls `visit` with each record of one of `types` (or of any, if empty), oldest first, through the rotated
// files. Returns how many lines were not records. Throws Error if there is no log.
std::size_t for_each_record(const std::string& log_path, const std::vector<std::string>& types,
                            const std::function<void(const Json&)>& visit);

// The text given to Log::keep_policy.
std::optional<std::string> kept_policy(const std::string& log_path, std::string_view sha256);

}  // namespace cordon::audit
