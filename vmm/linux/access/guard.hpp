// Where a decision takes effect. Every refusal by the cell passes through here.
#pragma once

#include <functional>

#include "vmm/linux/access/decision.hpp"

namespace cordon::vmm {

// For an operation that no LSM hook sees: the cell refuses it and reports that.
Outcome require(const Decision& decision);

// For one that the hooks see. Where they are loaded the call is made regardless, and the kernel refuses it.
Outcome attempt(const Decision& decision, const std::function<Outcome()>& call);

}  // namespace cordon::vmm
