// What a policy means for the broker. `force_screen` blocks on findings whatever the policy's mode.
#pragma once

#include <memory>
#include <string>

#include "userspace/broker/tool_access.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::broker {

ToolVerdict verdict_for(const policy::ToolDecision& decision);

// Leaves the tools, the approver and the callbacks to the caller.
ToolAccessOptions access_options(std::shared_ptr<const policy::Policy> policy, bool force_screen);

// For vmm::Code::screen; empty when the screen is off.
std::string screen_settings(const policy::Policy& policy, bool force_screen);

}  // namespace cordon::broker
