#pragma once

#include "userspace/api/mcp/server.hpp"
#include "userspace/common/loop.hpp"

namespace cordon::mcp {

// Runs the loop, and serves one client on stdin and stdout, until the client has gone or the loop is stopped.
void serve_stdio(IoContext& io, ServerOptions options);

}  // namespace cordon::mcp
