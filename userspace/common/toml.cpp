#define TOML_IMPLEMENTATION
#include "userspace/common/toml.hpp"

#include <algorithm>
#include <map>

namespace cordon {
namespace {

// Where the key part that follows `dot` ends, blanks included.
std::size_t end_of_key_part(std::string_view text, std::size_t dot) {
  std::size_t at = text.find_first_not_of(" \t", dot + 1);
  if (at == text.npos) return at;
  if (const char quote = text[at]; quote == '"' || quote == '\'') {
    for (++at; at < text.size() && text[at] != quote; ++at) at += quote == '"' && text[at] == '\\';
    ++at;
  } else {
    at = text.find_first_of(". \t\n\"'/,=", at);
  }
  return text.find_first_not_of(" \t", at);
}

// toml++ limits the nesting of values but not of dotted keys, and frees tables by recursion.
std::size_t find_overlong_key(std::string_view text) {
  constexpr unsigned kMostParts = 128;
  std::map<std::size_t, unsigned> parts_before;
  for (std::size_t dot = text.find('.'); dot != text.npos; dot = text.find('.', dot + 1)) {
    const auto known = parts_before.extract(dot);
    const unsigned parts = known ? known.mapped() + 1 : 1;
    if (parts > kMostParts) return dot;
    const std::size_t next = end_of_key_part(text, dot);
    if (next < text.size() && text[next] == '.') parts_before[next] = std::max(parts_before[next], parts);
  }
  return text.npos;
}

}  // namespace

toml::table parse_toml(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") || text.find('\0') != text.npos) {
    throw toml::parse_error("the file is UTF-16 or binary; save it as UTF-8", toml::source_position{1, 1});
  }
  if (const std::size_t dot = find_overlong_key(text); dot != text.npos) {
    const auto line = static_cast<toml::source_index>(std::count(text.begin(), text.begin() + dot, '\n'));
    throw toml::parse_error("more than 128 parts joined by dots", toml::source_position{line + 1, 1});
  }
  return toml::parse(text);
}

}  // namespace cordon
