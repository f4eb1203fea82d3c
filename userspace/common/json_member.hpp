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

}  // namespace cordon
