// What a report-only ceiling's limits would have stopped, judged once an action has ended.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "userspace/common/violation.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::policy {

// What an action used of the limits that are measured exactly.
struct Usage {
  std::uint64_t duration_ms = 0;
  std::uint64_t output_bytes = 0;
  std::uint64_t tool_calls = 0;
  std::uint64_t largest_call_bytes = 0;
  std::uint64_t longest_call_ms = 0;
};

// Whether Usage has a figure for this key of [limits].
bool is_measured(std::string_view key);

// One trial violation for each limit that was passed.
std::vector<Violation> trial_overruns(const Policy& policy, const Usage& usage);

}  // namespace cordon::policy
