#include "userspace/common/json.hpp"

#include <fmt/compile.h>

#include <cmath>

#include "userspace/common/text.hpp"

namespace cordon {
namespace {

void append_number(std::string& out, auto value) {
  std::array<char, 32> digits;
  out.append(digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), value));
}

// The library's own writer goes through strings byte by byte, and leaves in them what a terminal would act
// on.
void append_json(std::string& out, const Json& value) {
  if (value.is_string()) {
    append_json_string(out, value.get_ref<const std::string&>(), InvalidUtf8::kReplaced);
  } else if (value.is_structured()) {
    out += value.is_object() ? '{' : '[';
    for (auto member = value.begin(); member != value.end(); ++member) {
      if (member != value.begin()) out += ',';
      if (value.is_object()) {
        append_json_string(out, member.key(), InvalidUtf8::kReplaced);
        out += ':';
      }
      append_json(out, *member);
    }
    out += value.is_object() ? '}' : ']';
  } else if (value.is_number_unsigned()) {
    append_number(out, value.get<std::uint64_t>());
  } else if (value.is_number_integer()) {
    append_number(out, value.get<std::int64_t>());
  } else if (value.is_number_float() && std::isfinite(value.get<double>())) {
    const std::size_t start = out.size();
    append_number(out, value.get<double>());
    if (out.find_first_of(".e", start) == std::string::npos) out += ".0";
  } else {
    out += !value.is_boolean() ? "null" : value.get<bool>() ? "true" : "false";
  }
}

}  // namespace

std::string dump_json(const Json& value) {
  std::string text;
  append_json(text, value);
  return text;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const std::string& text_member(const Json& object, std::string_view key) {
  static const std::string absent;
  const Json& value = member(object, key);
  return value.is_string() ? value.get_ref<const std::string&>() : absent;
}

long double exact_number(const Json& number) {
  if (number.is_number_unsigned()) return number.get<std::uint64_t>();
  if (number.is_number_integer()) return number.get<std::int64_t>();
  return number.get<double>();
}

void to_json(Json& json, const HeldLabel& label) {
  json = {{"name", label.name},
          {"kind", label.kind},
          {"target", label.target},
          {"tool_call_id", label.tool_call_id},
          {"action_id", label.action_id}};
}

void from_json(const Json& json, HeldLabel& label) {
  label = {json.at("name"), json.value("kind", ""), json.value("target", ""), json.value("tool_call_id", ""),
           json.value("action_id", "")};
}

void to_json(Json& json, const Violation& violation) {
  const std::string target = escape_name(violation.target);
  json = {{"kind", violation.kind}, {"operation", violation.operation}, {"target", target},
          {"rule", violation.rule}, {"enforcer", violation.enforcer},   {"count", violation.count}};
  if (target != violation.target) json["target_base64"] = base64_encode(violation.target);
  if (!violation.new_target.empty()) json["new_target"] = escape_name(violation.new_target);
  if (violation.line) json["line"] = *violation.line;
  if (const auto& call = violation.after_call)
    json["after_call"] = {{"seq", call->seq}, {"tool", call->tool}};
  if (!violation.reason.empty()) json["reason"] = violation.reason;
  if (!violation.rule_reason.empty()) json["rule_reason"] = violation.rule_reason;
  if (!violation.rule_owner.empty()) json["rule_owner"] = violation.rule_owner;
  if (violation.trial) json["trial"] = true;
  if (!violation.labels.empty()) json["labels"] = violation.labels;
  if (!violation.action_id.empty()) {
    json["action_id"] = violation.action_id;
    json["tool_call_id"] = violation.tool_call_id;
  }
}

void from_json(const Json& json, Violation& violation) {
  violation = {.kind = json.at("kind"),
               .operation = json.at("operation"),
               .target = json.at("target"),
               .rule = json.at("rule"),
               .enforcer = json.at("enforcer"),
               .count = json.at("count"),
               .reason = json.value("reason", ""),
               .trial = json.value("trial", false),
               .new_target = unescape_name(json.value("new_target", "")),
               .action_id = json.value("action_id", ""),
               .tool_call_id = json.value("tool_call_id", ""),
               .rule_reason = json.value("rule_reason", ""),
               .rule_owner = json.value("rule_owner", "")};
  if (json.contains("labels")) json.at("labels").get_to(violation.labels);
  if (json.contains("target_base64")) violation.target = base64_decode(json.value("target_base64", ""));
  if (json.contains("line")) violation.line = json.at("line").get<std::uint32_t>();
  if (const auto call = json.find("after_call"); call != json.end())
    violation.after_call = CallReference{call->at("seq"), call->at("tool")};
}

}  // namespace cordon
