#pragma once

#include <vector>

#include "userspace/common/json_fwd.hpp"
#include "userspace/controller/session_summary.hpp"

namespace cordon::api {

// The list that the socket and HTTP both give.
Json sessions_json(const std::vector<controller::SessionSummary>& sessions);

}  // namespace cordon::api
