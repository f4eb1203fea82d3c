#include "userspace/api/mcp/header_arguments.hpp"

#include <re2/re2.h>

#include "base/error.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/common/json.hpp"

namespace cordon::mcp {
namespace {

constexpr const char* kMarking = "x-mcp-header";

bool holds_marking(const Json& node) {
  return node.is_structured() &&
         (member(node, kMarking).is_string() || std::any_of(node.begin(), node.end(), holds_marking));
}

void add_marking(const Json& schema, const std::vector<std::string>& path,
                 std::vector<HeaderArgument>& found) {
  static const RE2 token(R"([!#$%&'*+.^_`|~0-9A-Za-z-]+)");
  const std::string& type = text_member(schema, "type");
  if (path.empty() || (type != "string" && type != "integer" && type != "boolean"))
    throw Error("x-mcp-header marks something that is not a string, an integer or a boolean");
  if (!RE2::FullMatch(text_member(schema, kMarking), token))
    throw Error("x-mcp-header is not a header's name");
  const std::string header = "Mcp-Param-" + text_member(schema, kMarking);
  for (const HeaderArgument& earlier : found)
    if (strcasecmp(earlier.header.c_str(), header.c_str()) == 0) throw Error("x-mcp-header repeats a name");
  found.push_back({path, header});
}

void find_markings(const Json& schema, std::vector<std::string>& path, std::vector<HeaderArgument>& found) {
  if (!schema.is_object()) return;
  for (const auto& [key, value] : schema.items()) {
    if (key == kMarking) {
      add_marking(schema, path, found);
    } else if (key == "properties" && value.is_object()) {
      for (const auto& [name, property] : value.items()) {
        path.push_back(name);
        find_markings(property, path, found);
        path.pop_back();
      }
    } else if (holds_marking(value)) {
      throw Error("x-mcp-header is not on a plain property");
    }
  }
}

}  // namespace

std::vector<HeaderArgument> find_header_arguments(const Json& schema) {
  std::vector<HeaderArgument> found;
  std::vector<std::string> path;
  find_markings(schema, path, found);
  return found;
}

HttpHeaders argument_headers(const std::vector<HeaderArgument>& marked, const Json& arguments) {
  HttpHeaders headers;
  for (const auto& [path, header] : marked) {
    const Json* value = &arguments;
    for (const std::string& key : path) value = &member(*value, key);
    if (!value->is_null())
      headers.emplace_back(
          header, encode_header_value(value->is_string() ? value->get<std::string>() : dump_json(*value)));
  }
  return headers;
}

}  // namespace cordon::mcp
