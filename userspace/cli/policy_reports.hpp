// The bodies of the `cordon policy` commands. Each prints its report and returns the exit code.
#pragma once

#include <string>
#include <vector>

#include "userspace/policy/compile.hpp"

namespace cordon::cli {

struct PolicyOptions {
  policy::Sources sources;
  policy::Grants grants;
  std::vector<std::string> files;
  bool json = false;

  std::string kind;  // explain
  std::string target;
  std::vector<std::string> labels;
  std::string arguments = "{}";
  bool runtime = false;      // show
  bool strict = false;       // check
  bool as_ceilings = false;  // check and diff
  bool fail_on_widen = false;
  std::string audit_log;  // learn and replay
  std::string action_id;
  std::string tool_call_id;
};

int check_policies(const PolicyOptions& options);
int explain_policy(const PolicyOptions& options);
int show_policy(const PolicyOptions& options);
int test_policies(const PolicyOptions& options);
int diff_policies(const PolicyOptions& options);
int learn_policy(const PolicyOptions& options);
int replay_policy(const PolicyOptions& options);

}  // namespace cordon::cli
