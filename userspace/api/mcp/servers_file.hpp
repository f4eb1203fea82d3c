// The list of MCP servers, as VS Code, Cursor, Claude and their like save it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "userspace/common/http_client.hpp"

namespace cordon::mcp {

// Has either `argv` or `url`, unless it has a `problem`.
struct ServerEntry {
  std::string name;
  std::vector<std::string> argv;
  std::map<std::string, std::string> environment;  // all of it
  std::string working_directory;
  std::string url;
  HttpHeaders headers;
  HttpProxy proxy;
  std::optional<std::set<std::string>> only_tools;
  std::set<std::string> disabled_tools;
  std::string problem;  // why Cordon cannot run it
};

// Leaves out disabled servers and Cordon itself, and expands variables. Throws Error for a fault of the whole
// file.
std::vector<ServerEntry> read_servers_file(const std::string& path);

}  // namespace cordon::mcp
