// The change in effective access between two policies.
#pragma once

#include <string>
#include <vector>

#include "userspace/policy/review/explain.hpp"

namespace cordon::policy {

// One example of something that is decided differently.
struct Change {
  bool widens = false;
  std::string kind;     // one of kKindNames, "mount" or "setting"
  std::string example;  // a target that is decided differently, or the setting's key
  std::string before;   // a verdict, or a value
  std::string after;
  std::string rule_before;
  std::string rule_after;
  std::optional<Time> from;  // if it begins only when some grant expires
};

// If any path, peer, request or tool is decided differently, an example of that access and direction is here.
// That holds for any caller, today and on each later day. Widenings come first. Throws Error.
std::vector<Change> diff(const std::shared_ptr<const Policy>& before,
                         const std::shared_ptr<const Policy>& after);

// Whether `later`, which is the same files at a later time, still allows all that `held` does.
bool keeps_access(const Compiled& held, const std::shared_ptr<const Policy>& later);

// `ceilings` with a policy that asks for all that they or `others` could allow.
std::shared_ptr<const Policy> with_widest_policy(const Policy& ceilings, const Policy& others);

}  // namespace cordon::policy
