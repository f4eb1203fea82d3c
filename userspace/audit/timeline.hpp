#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "userspace/audit/describe.hpp"
#include "userspace/audit/fleet.hpp"
#include "userspace/audit/kept_code.hpp"

namespace cordon::audit {

// What one action did, in order.
struct Timeline {
  struct Step {
    Time time;
    Verdict verdict;
    std::string text;                // safe to print
    std::uint64_t line;              // of the action's code; zero if none
    std::vector<std::string> chain;  // what gave each label behind a violation; safe to print
  };

  // Adds the search's record. Past `max_steps`, only the action's end and the violations, up to as many
  // again, are kept.
  void add(MergedSearch& search, std::size_t max_steps = SIZE_MAX);
  double milliseconds_to(const Step& step) const;
  // With the source line under each violation, where `code` has it.
  std::string text(const KeptText& code) const;

  const Store* store = nullptr;  // the log that it is in
  std::string host, action_id, tool_call_id, session_id, agent, policy_sha256;
  std::string status;  // empty until the action has ended
  std::uint64_t violations = 0;
  std::uint64_t omitted_steps = 0;
  KeptReference code;
  std::vector<Step> steps;
};

// A text under a title, with numbered lines that are safe to print.
std::string listing(std::string_view title, std::string_view text);

}  // namespace cordon::audit
