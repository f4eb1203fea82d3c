// The bodies of the `cordon policy` commands. Each prints its report and returns the exit code.
#pragma once

#include <string>
#include <vector>

#include "userspace/common/json_fwd.hpp"
#include "userspace/policy/review/explain.hpp"

namespace cordon::cli {

struct PolicyOptions {
  policy::Sources sources;
  policy::Grants grants;
  std::vector<std::string> files;
  std::string format = "text";  // or json, sarif or junit
  std::string config;           // of the service, for `profile`
  std::string profile;
  std::string user;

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
  std::optional<Time> since;

  bool wants_json() const { return format == "json"; }
};

// A policy with this host's ceilings, and what the service's configuration says beside it, if one was read.
struct PolicyView {
  std::shared_ptr<const policy::Policy> policy;
  std::string audit_log;
  std::string cache_folder;
  std::vector<std::string> secret_files;
};

// With `may_lack_config`, a profile needs no definition, since it also chooses records. Throws Error.
PolicyView view_policy(const PolicyOptions& options, bool may_lack_config = false);

void print_policy_line(const std::string& line);
Json explanation_json(const policy::Explainer& explainer, const policy::Question& question,
                      const policy::Explanation& answer);

int check_policies(const PolicyOptions& options);
int explain_policy(const PolicyOptions& options);
int show_policy(const PolicyOptions& options);
int test_policies(const PolicyOptions& options);
int diff_policies(const PolicyOptions& options);
int learn_policy(const PolicyOptions& options);
int replay_policy(const PolicyOptions& options);

}  // namespace cordon::cli
