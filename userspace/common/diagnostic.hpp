// Places in a file that a user wrote, and what is wrong there.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

namespace cordon {

struct SourcePosition {
  std::uint32_t line = 0;
  std::uint32_t column = 0;
  auto operator<=>(const SourcePosition&) const = default;
};

template <typename Value>
struct Located {
  Value value;
  SourcePosition at;
};

// A list that is left out is not set. An empty one is.
template <typename Value>
struct LocatedList : std::vector<Located<Value>> {
  SourcePosition at;
  bool is_set() const { return at.line != 0; }
};

struct Diagnostic {
  std::string file;
  std::uint32_t line = 0;  // 0 when it is about the whole file
  std::uint32_t column = 0;
  std::string message;
  std::string suggestion;

  std::string text() const;  // "file:line:column: message; suggestion"
};

}  // namespace cordon
