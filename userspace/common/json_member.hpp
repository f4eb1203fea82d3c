// Members of JSON text that are passed on as they were written. A tree would cost time, and would round
// integers of more than 64 bits.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "userspace/common/json.hpp"

namespace cordon {

struct ParsedAround {
  Json rest;                // with null in the member's place
  std::string_view member;  // within the text; empty if there is no such member
};

// Like parse_json, but the member that the keys of `path` lead to is only checked.
ParsedAround parse_around(std::string_view text, std::initializer_list<std::string_view> path,
                          std::string_view what = "JSON", JsonLimits limits = {});

// For text that may be cut short or malformed. Empty if there is no such member before it goes wrong.
std::string member_text(std::string_view object, std::string_view key);

// Well-formed JSON without its line breaks.
std::string one_line(std::string json);

// Writes an object, some of whose members are JSON text already. Its keys must need no escapes.
class ObjectText {
 public:
  ObjectText() { text_.reserve(kRoom); }

  ObjectText& add(std::string_view key, const Json& value) { return add_text(key, dump_json(value)); }
  // Empty text leaves the member out.
  ObjectText& add_text(std::string_view key, std::string_view json) {
    if (json.size() > kRoom) text_.reserve(text_.size() + json.size() + kRoom);  // spares a second copy
    if (!json.empty()) begin(key) += json;
    return *this;
  }
  // The caller appends the member's value to what this returns.
  std::string& begin(std::string_view key) {
    return text_.append(text_.size() > 1 ? ",\"" : "\"").append(key).append("\":");
  }
  std::string finish() { return std::move(text_ += '}'); }

 private:
  static constexpr std::size_t kRoom = 256;
  std::string text_ = "{";
};

}  // namespace cordon
