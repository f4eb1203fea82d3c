#pragma once

#include "userspace/api/mcp/server.hpp"

namespace cordon::mcp {

inline constexpr std::string_view kExecuteCode = "execute_code";

// The entry for tools/list. Its description tells the model the tools that it may call and its limits.
Json describe_execute_code(const ServerOptions& options);

}  // namespace cordon::mcp
