#include "userspace/broker/arguments.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/error.hpp"
#include "userspace/broker/canonical_json.hpp"
#include "userspace/broker/schema.hpp"
#include "userspace/common/json_member.hpp"
#include "userspace/common/run_length.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::broker {
namespace {

// Leaves room for the envelopes that carry the arguments on.
constexpr std::size_t kArgumentDepth = 100;
constexpr std::size_t kLimitBytesPerValue = 32;
constexpr std::size_t kFreeSteps = 100'000;
constexpr std::size_t kStepsPerByte = 8;

std::size_t count_members(std::string_view valid_json) {
  std::size_t count = 0;
  bool in_string = false;
  const auto matters = [](auto byte) { return (byte == '\\') | (byte == '"') | (byte == ':'); };
  for (std::size_t i = 0; (i += run_length(valid_json.substr(i), matters)) < valid_json.size(); ++i) {
    if (valid_json[i] == '\\')
      ++i;
    else if (valid_json[i] == '"')
      in_string = !in_string;
    else if (!in_string)
      ++count;
  }
  return count;
}

// A tool is usually called many times, and its schema is usually longer than its arguments.
const Json& parsed_schema(const std::string& text) {
  constexpr std::size_t kKeptBytes = 1 << 20;
  thread_local std::unordered_map<std::string, Json> kept;
  thread_local std::size_t kept_bytes = 0;
  if (const auto known = kept.find(text); known != kept.end()) return known->second;
  kept_bytes += text.size();
  if (kept_bytes > kKeptBytes) {
    kept.clear();
    kept_bytes = text.size();
  }
  return kept.emplace(text, parse_json(text, "it")).first->second;
}

}  // namespace

bool holds_huge_number(const Json& value) {
  if (value.is_structured()) return std::ranges::any_of(value, holds_huge_number);
  return value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63;
}

CheckedArguments check_arguments(std::string text, const std::string& schema, std::size_t limit_bytes,
                                 const ArgumentTests& tests) {
  CheckedArguments checked{.text = std::move(text)};
  const std::size_t most_values = std::max(JsonLimits().values, limit_bytes / kLimitBytesPerValue);
  Json value;
  try {
    if (!checked.text.starts_with('{')) throw Error("the arguments are not a JSON object");
    value =
        parse_json(checked.text, "the argument object", {checked.text.size(), kArgumentDepth, most_values});
    const std::string canonical = canonical_json(value);
    // Otherwise the schema could pass one value while the tool reads the other.
    if (count_members(canonical) != count_members(checked.text)) throw Error("the arguments repeat a key");
    checked.text = one_line(std::move(checked.text));
    checked.sha256 = sha256_hex(holds_huge_number(value) ? checked.text : canonical);
  } catch (const Error& error) {
    return {.sha256 = sha256_hex(checked.text), .problem = error.what()};
  }
  if (tests) checked.objections = tests(value);
  if (schema.empty()) return checked;
  try {
    const std::size_t steps = kFreeSteps + kStepsPerByte * checked.text.size();
    checked.problem = schema_problem(parsed_schema(schema), value, steps);
  } catch (const Error& error) {
    checked.problem = std::string("the tool's schema cannot be used: ") + error.what();
  }
  return checked;
}

}  // namespace cordon::broker
