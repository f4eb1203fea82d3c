// Arguments that a modern HTTP server wants repeated in headers, marked x-mcp-header in the tool's schema.
#pragma once

#include <string>
#include <vector>

#include "userspace/common/http.hpp"
#include "userspace/common/json_fwd.hpp"

namespace cordon::mcp {

struct HeaderArgument {
  std::vector<std::string> path;  // of keys into the arguments
  std::string header;
};

// Throws Error if a marking is invalid; the tool must then not be offered.
std::vector<HeaderArgument> find_header_arguments(const Json& schema);

HttpHeaders argument_headers(const std::vector<HeaderArgument>& marked, const Json& arguments);

}  // namespace cordon::mcp
