#pragma once

#include <string>
#include <string_view>

#include "userspace/broker/tool_access.hpp"

namespace cordon::broker {

// Whose way of writing a call a signature follows.
enum class Notation { kPython, kJavaScript, kShell };

// The answer to list_tools, as a JSON array with a tool on each line: the tools that are not denied and hold
// a word of `query`, best match first. A query without words finds them all.
std::string search_tools(const ToolAccessOptions& options, std::string_view query, Notation notation);

// The tool that a name which is no tool's was probably meant for, or "". It is never a denied one.
std::string intended_tool(const ToolAccessOptions& options, std::string_view name);

// One line, such as one of these:
//   crm.find(name: string, kind?: "a" | "b") -> {id: integer}[]
//   tools.crm.find({name: string, kind?: "a" | "b"}): Promise<{id: number}[]>
//   call_tool crm.find '{"name": string, "kind"?: "a" | "b"}' -> {"id": integer}[]
std::string signature(const Tool& tool, Notation notation);

}  // namespace cordon::broker
