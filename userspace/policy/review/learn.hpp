#pragma once

#include <string>
#include <vector>

#include "userspace/policy/review/explain.hpp"

namespace cordon::policy {

struct LearnedPolicy {
  std::string toml;                  // a whole policy file
  std::vector<std::string> skipped;  // what no grant should or can clear, and why
};

// The smallest sensible grants that, added to `current`, would allow what was refused, by resolved paths.
LearnedPolicy learn(const Explainer& current, const std::vector<Question>& refused);

}  // namespace cordon::policy
