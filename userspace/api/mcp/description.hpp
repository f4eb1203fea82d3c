#pragma once

#include "userspace/api/mcp/server.hpp"

namespace cordon::mcp {

inline constexpr std::string_view kExecuteCode = "execute_code";

// The entry for tools/list. Its description tells the model the tools that it may call and its limits.
Json describe_execute_code(const ServerOptions& options);
// The same entry for a caller that brings its own tools, if any.
Json describe_execute_code(const controller::ActionRequest& base, const policy::Policy& policy,
                           const std::vector<broker::Tool>& tools);

// For `initialize` and server/discover. They hold more of the policy than the description has room for.
std::string instructions(const ServerOptions& options);

// A line with the interpreter's version and its well-known packages, or "".
std::string python_summary(const policy::Policy& policy);

}  // namespace cordon::mcp
