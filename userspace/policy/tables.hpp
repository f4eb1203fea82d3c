#pragma once

#include "userspace/policy/compile.hpp"
#include "userspace/policy/path_rules.hpp"

namespace cordon::policy {

// Leaves `roots` empty. Throws Error if the tables are too large.
Compiled build_tables(std::shared_ptr<const Policy> policy, const PathRules& rules);

// Why the first demand that the tables refuse cannot be met.
std::optional<std::string> unmet_demand(const Compiled& compiled, const PathRules& rules);

cordon_operation operation_for(Access access);

// The matcher's verdict on a resolved path.
cordon_verdict decide_path(const Compiled& compiled, std::string_view path, Access access,
                           bool is_private = false);

}  // namespace cordon::policy
