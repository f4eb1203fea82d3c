#pragma once

#include <string>
#include <string_view>

#include "userspace/broker/signature.hpp"
#include "userspace/broker/tool_access.hpp"

namespace cordon::broker {

// The answer to list_tools, as a JSON array with a tool on each line: the tools that are not denied and hold
// a word of `query`, best match first. A query without words finds them all.
std::string search_tools(const ToolAccessOptions& options, std::string_view query, Notation notation);

// The tool that a name which is no tool's was probably meant for, or "". It is never a denied one.
std::string intended_tool(const ToolAccessOptions& options, std::string_view name);

}  // namespace cordon::broker
