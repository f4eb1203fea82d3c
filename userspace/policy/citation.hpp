// What a policy's authors say of a refusal.
#pragma once

#include <string>

#include "userspace/common/violation.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::policy {

struct Citation {
  std::string reason;
  std::string owner;
};

// From the note of the rule that refused, or else of an expired grant that would have allowed it.
Citation cite(const Policy& policy, const Violation& violation);

// As in: the grant finance-q1 expired on 2027-03-31
std::string expired_text(const Layer& layer, SourcePosition at);

}  // namespace cordon::policy
