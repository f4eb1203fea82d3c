// Where a decision takes effect. Every refusal by the cell passes through here.
#pragma once

#include <functional>

#include "vmm/linux/access/decision.hpp"

namespace cordon::vmm {

// Makes the call if the policy allows it, and reports a refusal, or the outcome of a call that is watched.
// Where an LSM hook sees the call it is made regardless, and the kernel refuses it.
Outcome attempt(const Decision& decision, const std::function<Outcome()>& call);

// For a check that has no call of its own, and so no hook.
inline Outcome require(Decision decision) {
  return attempt(unseen_by_hooks(std::move(decision)), [] { return Outcome(0); });
}

}  // namespace cordon::vmm
