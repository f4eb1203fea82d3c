#pragma once

#include <string>
#include <string_view>

#include "userspace/broker/tool_access.hpp"

namespace cordon::broker {

// The answer to list_tools, as a JSON array: the tools that are not denied and hold a word of `query`, best
// match first. A query without words finds them all.
std::string search_tools(const ToolAccessOptions& options, std::string_view query);

// The tool that a name which is no tool's was probably meant for, or "". It is never a denied one.
std::string intended_tool(const ToolAccessOptions& options, std::string_view name);

// One line, such as `crm.find(name: string, kind?: "a" | "b") -> {id: integer}[]`.
std::string signature(const Tool& tool);

}  // namespace cordon::broker
