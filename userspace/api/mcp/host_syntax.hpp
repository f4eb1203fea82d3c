// The dialects in which editors and agent hosts keep their settings.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace cordon::mcp {

// Turns comments and trailing commas into spaces, so that any other fault keeps its line and column.
std::string without_comments(std::string json);

// The NAME=VALUE lines of a .env file. Throws Error, with no quotation, for a line that is something else.
std::map<std::string, std::string> parse_env_file(std::string_view text, const std::string& path);

}  // namespace cordon::mcp
