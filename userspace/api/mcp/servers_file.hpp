// The mcpServers JSON that MCP hosts commonly use.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "userspace/common/http.hpp"

namespace cordon::mcp {

// Has either `argv` or `url`.
struct ServerEntry {
  std::string name;
  std::vector<std::string> argv;
  std::map<std::string, std::string> environment;  // all of it
  std::string working_directory;
  std::string url;
  HttpHeaders headers;
};

// Leaves out disabled servers, and expands ${NAME} and ${NAME:-default}. Throws Error.
std::vector<ServerEntry> read_servers_file(const std::string& path);

}  // namespace cordon::mcp
