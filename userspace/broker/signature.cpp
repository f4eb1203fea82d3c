#include "userspace/broker/signature.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>

#include "base/error.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::broker {
namespace {

bool is_identifier(const std::string& name) {
  static const RE2 identifier(R"([A-Za-z_$][\w$]*)");
  return RE2::FullMatch(name, identifier);
}

// Such as tools.everything["get-sum"].
std::string javascript_name(const std::string& name) {
  std::vector<std::string> parts;
  boost::split(parts, name, boost::is_any_of("."));
  // The guest's `tools` cannot have these members, since JavaScript looks for them by itself.
  if (std::ranges::count(parts, "then") + std::ranges::count(parts, "toJSON") != 0)
    return "callTool.bind(null, " + dump_json(name) + ")";
  std::string text = "tools";
  for (const std::string& part : parts)
    text += is_identifier(part) ? "." + part : "[" + dump_json(part) + "]";
  return text;
}

// Writes a schema as TypeScript would write its type. What is too deep or too long is left to the schema.
class TypeWriter {
 public:
  TypeWriter(const std::string& schema, Notation notation)
      : root_(parse_json(schema.empty() ? "{}" : schema)), notation_(notation) {}

  std::string parameters() { return members(resolved(&root_), 0); }
  std::string whole() { return type(root_, 0); }

 private:
  static constexpr int kMaxDepth = 4;
  static constexpr std::size_t kMaxChoices = 8;

  const Json& resolved(const Json* schema) const {
    const Json& reference = member(*schema, "$ref");
    if (!reference.is_string() || !reference.get_ref<const std::string&>().starts_with("#/")) return *schema;
    try {
      return root_.at(Json::json_pointer(reference.get<std::string>().substr(1)));
    } catch (const Json::exception&) {
      return *schema;
    }
  }

  template <typename Write>
  static std::string joined(const Json& choices, const char* separator, Write write) {
    std::string text;
    for (std::size_t i = 0; i < std::min(choices.size(), kMaxChoices); ++i)
      text.append(i == 0 ? "" : separator).append(write(choices[i]));
    return choices.size() > kMaxChoices ? text + separator + "..." : text;
  }

  template <typename Write>
  static std::string either(const Json& choices, Write write) {
    return joined(choices, " | ", write);
  }

  std::string members(const Json& schema, int depth) {
    const Json& properties = member(schema, "properties");
    const Json& required = member(schema, "required");
    std::string text;
    if (!properties.is_object()) return text;
    for (const auto& [name, property] : properties.items()) {
      if (!text.empty()) text += ", ";
      if (steps_ <= 0) return text + "...";
      const bool optional = std::find(required.begin(), required.end(), name) == required.end();
      const bool is_quoted =
          notation_ == Notation::kShell || (notation_ == Notation::kJavaScript && !is_identifier(name));
      text.append(is_quoted ? dump_json(name) : name)
          .append(optional ? "?: " : ": ")
          .append(type(property, depth + 1));
    }
    return text;
  }

  std::string named_type(const Json& name, const Json& schema, int depth) {
    if (const Json& tuple = member(schema, schema.contains("prefixItems") ? "prefixItems" : "items");
        name == "array" && tuple.is_array()) {
      return "[" + joined(tuple, ", ", [&](const Json& item) { return type(item, depth + 1); }) + "]";
    }
    if (name == "array" && member(schema, "items").is_object()) {
      const std::string item = type(schema["items"], depth + 1);
      return item.find(" | ") == std::string::npos ? item + "[]" : "(" + item + ")[]";
    }
    if ((name == "object" || name.is_null()) && !member(schema, "properties").empty())
      return "{" + members(schema, depth) + "}";
    if (const Json& values = member(schema, "additionalProperties");
        name == "object" && values.is_object() && !values.empty())
      return "{[key: string]: " + type(values, depth + 1) + "}";
    if (notation_ == Notation::kJavaScript && (name == "integer" || name == "array"))
      return name == "array" ? "any[]" : "number";
    return name.is_string() ? name.get<std::string>() : "any";
  }

  std::string type(const Json& written, int depth) {
    if (--steps_ < 0 || depth > kMaxDepth) return "...";
    const Json& schema = resolved(&written);
    const auto literal = [](const Json& value) { return shorten(dump_json(value), 60); };
    if (schema.contains("const")) return literal(schema["const"]);
    if (member(schema, "enum").is_array()) return either(schema["enum"], literal);
    for (const char* key : {"anyOf", "oneOf"})
      if (member(schema, key).is_array() && !schema.contains("type"))
        return either(schema[key], [&](const Json& choice) { return type(choice, depth); });
    if (const Json& all = member(schema, "allOf"); all.is_array() && all.size() == 1)
      return type(all[0], depth);
    const auto named = [&](const Json& name) { return named_type(name, schema, depth); };
    const Json& names = member(schema, "type");
    return (names.is_array() ? either(names, named) : named(names)) +
           (member(schema, "nullable") == true ? " | null" : "");
  }

  const Json root_;
  const Notation notation_;
  int steps_ = 100;
};

}  // namespace

std::string signature(const Tool& tool, Notation notation) {
  std::string parameters = "...";
  std::string value;
  try {
    parameters = TypeWriter(tool.input_schema, notation).parameters();
    if (!tool.output_schema.empty()) value = TypeWriter(tool.output_schema, notation).whole();
  } catch (const Error&) {  // the name alone is still of use
  }
  if (notation == Notation::kJavaScript) {
    return printable(javascript_name(tool.name) + (parameters.empty() ? "()" : "({" + parameters + "})") +
                     (value.empty() ? "" : ": Promise<" + value + ">"));
  }
  const std::string call =
      notation == Notation::kPython
          ? tool.name + "(" + parameters + ")"
          : "call_tool " + shell_word(tool.name) + (parameters.empty() ? "" : " '{" + parameters + "}'");
  return printable(call + (value.empty() ? "" : " -> " + value));
}

}  // namespace cordon::broker
