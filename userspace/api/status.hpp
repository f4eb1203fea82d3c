// A controller's posture, for `cordon status` and the metrics.
#pragma once

#include <vector>

#include "userspace/audit/metrics.hpp"
#include "userspace/common/json_fwd.hpp"
#include "userspace/controller/caller.hpp"

namespace cordon::controller {
struct Posture;
}

namespace cordon::api {

// Root and the controller's own user see all of it. Another user sees the profiles that it may use, and of
// stale files only that there are some.
Json status_json(const controller::Posture& posture, const controller::Caller& viewer);

std::vector<audit::Metric> posture_metrics(const controller::Posture& posture);

}  // namespace cordon::api
