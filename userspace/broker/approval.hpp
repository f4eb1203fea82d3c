#pragma once

#include <string>

#include "userspace/broker/tool.hpp"

namespace cordon::broker {

// What to ask a person: the tool, the line, the rule and each argument. It is safe to display, and says where
// it leaves anything out.
std::string approval_question(const ToolCall& call, const std::string& rule);

}  // namespace cordon::broker
