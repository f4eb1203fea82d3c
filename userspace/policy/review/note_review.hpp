// What `policy check` says of rules' ids and ends.
#pragma once

#include <vector>

#include "userspace/policy/layer.hpp"

namespace cordon::policy {

// Of each rule whose date has passed, or will within 30 days.
std::vector<Diagnostic> expiry_warnings(const Policy& policy);

// Of each id that two layers use. A report-only ceiling may be the next version of an enforced one.
std::vector<Diagnostic> duplicate_ids(const Policy& policy);

}  // namespace cordon::policy
