// JSON Schema, for values that a guest chose. valijson is not used: it lacks the 2020-12 keywords that MCP
// servers send, and its std::regex overflows the stack on a long string.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "userspace/common/json_fwd.hpp"

namespace cordon::broker {

// The first way in which `value` breaks `schema` (drafts 7 to 2020-12), such as "arguments.to[1] must be
// string". `format`, `unevaluated*` and patterns that need backtracking are left to the tool. Throws Error
// if the schema is malformed, refers outside itself, or needs more than `steps` checks.
std::optional<std::string> schema_problem(const Json& schema, const Json& value, std::size_t steps);

}  // namespace cordon::broker
