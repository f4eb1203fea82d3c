#pragma once

#include <string>

#include "userspace/broker/tool.hpp"

namespace cordon::broker {

// Whose way of writing a call a signature follows.
enum class Notation { kPython, kJavaScript, kShell };

// One line, such as one of these:
//   crm.find(name: string, kind?: "a" | "b") -> {id: integer}[]
//   tools.crm.find({name: string, kind?: "a" | "b"}): Promise<{id: number}[]>
//   call_tool crm.find '{"name": string, "kind"?: "a" | "b"}' -> {"id": integer}[]
std::string signature(const Tool& tool, Notation notation);

}  // namespace cordon::broker
