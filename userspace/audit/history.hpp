#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/audit/search.hpp"
#include "userspace/common/json_fwd.hpp"

namespace cordon::audit {

// Calls `visit` with each record of one of `types` (or of any, if empty) that meets `query`, oldest first,
// through the rotated files. A request has its path, or else a `code_error` that says why not. Returns how
// many lines were not records. Throws Error if there is no log.
std::size_t for_each_record(const std::string& log_path, const std::vector<std::string>& types,
                            const std::function<void(const Json&)>& visit, const Query& query = {});

// A record's line as JSON. Its private fields are there only if the record was given them; `kept` is what
// attach_private_fields() then returned.
Json record_json(std::string_view line, const Record& record, std::string_view kept = {});

// The text given to Log::keep_policy.
std::optional<std::string> kept_policy(const std::string& log_path, std::string_view sha256);

}  // namespace cordon::audit
