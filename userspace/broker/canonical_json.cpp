#include "userspace/broker/canonical_json.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "userspace/common/json.hpp"
#include "userspace/common/run_length.hpp"

namespace cordon::broker {
namespace {

// Logged hashes rest on this spelling, which escapes no more than JSON requires.
void append_canonical_string(std::string& out, const std::string& text) {
  if (run_length(text, kEscapedInJson) == text.size())
    out.append("\"").append(text).append("\"");
  else
    out += Json(text).dump();
}

void append_canonical(std::string& out, const Json& value) {
  if (value.is_array()) {
    out += '[';
    for (const Json& item : value) {
      if (&item != &value.front()) out += ',';
      append_canonical(out, item);
    }
    out += ']';
  } else if (value.is_object()) {
    std::vector<std::pair<const std::string*, const Json*>> sorted;
    for (const auto& [name, member] : value.get_ref<const Json::object_t&>())
      sorted.emplace_back(&name, &member);
    std::ranges::sort(sorted, [](const auto& a, const auto& b) { return *a.first < *b.first; });
    out += '{';
    for (const auto& [name, member] : sorted) {
      if (member != sorted.begin()->second) out += ',';
      append_canonical_string(out, *name);
      out += ':';
      append_canonical(out, *member);
    }
    out += '}';
  } else if (value.is_string()) {
    append_canonical_string(out, value.get_ref<const std::string&>());
  } else if (is_whole(value) && std::abs(exact_number(value)) < 0x1p63L) {
    out += std::to_string(value.get<std::int64_t>());
  } else {
    out += value.dump();
  }
}

}  // namespace

bool is_whole(const Json& value) {
  return value.is_number_integer() ||
         (value.is_number() && std::trunc(value.get<double>()) == value.get<double>());
}

std::string canonical_json(const Json& value) {
  std::string text;
  append_canonical(text, value);
  return text;
}

}  // namespace cordon::broker
