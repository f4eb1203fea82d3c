#pragma once

#include <memory>
#include <vector>

#include "userspace/policy/policy.hpp"

namespace cordon::policy {

// Lays out the cidr rules as the ordered ranges of bpf/matcher.h. `rules` gets their names, by id.
// Throws InvalidPolicy if there are too many.
void compile_ranges(const std::vector<std::shared_ptr<const Layer>>& layers, std::vector<unsigned>& words,
                    std::vector<RuleName>& rules);

}  // namespace cordon::policy
