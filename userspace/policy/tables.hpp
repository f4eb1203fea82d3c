#pragma once

#include "userspace/policy/compile.hpp"
#include "userspace/policy/path_rules.hpp"

namespace cordon::policy {

// Fills in `words` and `rules` from `compiled.policy` and its path rules. Throws Error if they are too large.
void build_tables(const PathRules& rules, Compiled& compiled);

cordon_operation operation_for(Access access);

// The matcher's verdict on a resolved path.
cordon_verdict decide_path(const Compiled& compiled, std::string_view path, Access access,
                           bool is_private = false);

}  // namespace cordon::policy
