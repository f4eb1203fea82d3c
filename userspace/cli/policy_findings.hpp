// What `policy check`, `test` and `diff` found, in the forms that a pull request shows.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "userspace/common/diagnostic.hpp"

namespace cordon::cli {

struct PolicyFinding {
  enum class Kind { kPassed, kInvalid, kWarning, kFailedCase, kWider, kNarrower };

  Kind kind;
  bool fails;           // it makes the command fail
  Diagnostic said;      // its file is never empty
  std::string subject;  // names it from one run to the next; by default its message does
};

// SARIF 2.1.0. What passed is left out.
std::string sarif_report(const std::vector<PolicyFinding>& findings);
// JUnit XML, with a suite for each file.
std::string junit_report(std::string_view command, const std::vector<PolicyFinding>& findings);

}  // namespace cordon::cli
