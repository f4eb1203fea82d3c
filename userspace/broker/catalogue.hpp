#pragma once

#include <string>
#include <string_view>

#include "userspace/broker/tool_access.hpp"

namespace cordon::broker {

// The answer to list_tools, as a JSON array: the tools that are not denied and hold a word of `query`, best
// match first. A query without words finds them all.
std::string search_tools(const ToolAccessOptions& options, std::string_view query);

}  // namespace cordon::broker
