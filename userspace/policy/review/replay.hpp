// Decides logged operations again, under another policy.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "userspace/policy/review/explain.hpp"

namespace cordon::policy {

// One thing that actions tried, and how it was decided then.
struct LoggedOperation {
  uid_t uid = 0;  // of the caller, if the candidate has ~ or ${user}
  Grants grants;
  Question question;
  std::string name;  // as the log has it: stat, rename, connect and so on
  Verdict verdict = Verdict::kDeny;
  std::string rule;       // that refused it
  std::string objection;  // of a broker, if that was not about the question alone
  unsigned labels = 0;    // of the candidate's, that the action would have held
  std::string arguments;  // of a tool call, if they were logged

  auto operator<=>(const LoggedOperation&) const = default;
};

// Owns a candidate policy, compiled for as few of the logged requests as will do.
class Replayer {
 public:
  explicit Replayer(std::shared_ptr<const Policy> candidate);

  // Empty if the verdict depends on something that the log does not hold. It is quickest with the operations
  // in order. Throws Error if the target is malformed, or the policy rules out the request.
  std::optional<Explanation> decide(const LoggedOperation& operation);

  const Policy& candidate() const { return *candidate_; }
  unsigned labels_given_by(const LoggedOperation& operation);

 private:
  Replayer& for_caller(uid_t uid);
  void use_grants(const Grants& grants);
  const Explainer& explainer_for(const Question& question);
  const Explainer& granting_everything(Access access);

  std::shared_ptr<const Policy> candidate_;
  std::map<uid_t, std::unique_ptr<Replayer>> other_callers_;
  Explainer without_request_;
  std::array<std::optional<Explainer>, 2> granting_everything_;  // for reading, and for writing
  bool has_guest_rules_ = false;
  std::vector<std::string> pinned_paths_;  // an --output above one of these changes what a rule means

  Grants grants_;
  bool only_adds_folders_ = true;
  std::optional<Explainer> with_request_;
};

}  // namespace cordon::policy
