#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.hpp"

namespace cordon::policy {

// Literal pieces with a star between each two.
struct Wildcard {
  std::vector<std::string> pieces;

  // Throws Error.
  static Wildcard parse(std::string_view text);
  bool is_literal() const { return pieces.size() == 1; }
  bool matches(std::string_view name) const;
  std::string example() const;
  std::string text() const;
  auto operator<=>(const Wildcard&) const = default;
};

// What a rule's path may start with. Each request gives them a value, which is a path and never a pattern.
inline constexpr std::string_view kWorkspaceVariable = "${workspace}";
inline constexpr std::string_view kHomeVariable = "~";
// This one may stand anywhere in a name.
inline constexpr std::string_view kUserVariable = "${user}";

// A pattern over absolute paths, one Wildcard a name. One with no pieces is **: any number of names, or none.
struct Glob {
  std::vector<Wildcard> names;
  // If not empty, the names lie beneath its value, and nothing can be matched until under() has supplied
  // that.
  std::string_view variable = {};
  bool names_user = false;  // likewise, until with_user() has

  // Throws Error.
  static Glob parse(std::string_view text);
  // As parse, and it may hold variables.
  static Glob parse_rule(std::string_view text);
  // Matches `path` alone, whatever characters it has.
  static Glob literal(std::string_view path);

  bool is_literal() const;
  bool is_personal() const { return names_user || variable == kHomeVariable; }
  bool starts_anywhere() const { return !names.empty() && names.front().pieces.empty(); }
  bool starts_with(std::string_view name) const;
  // The path before the first name with a star, and the names from there on.
  std::string prefix() const;
  Glob after_prefix() const;
  Glob under(std::string_view folder) const;
  Glob with_user(const Wildcard& user) const;
  // As far as the first name that holds ${user}.
  Glob up_to_user() const;

  bool matches(std::string_view path) const;
  // Whether it matches the path or a folder above it.
  bool covers(std::string_view path) const;
  // What is left to match beneath `folder`. An empty Glob means that the folder is covered.
  std::vector<Glob> beneath(std::string_view folder) const;
  // One path that it matches.
  std::string example() const;

  std::string text() const;
  auto operator<=>(const Glob&) const = default;
};

}  // namespace cordon::policy
