#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/audit/cursor.hpp"
#include "userspace/audit/record.hpp"

namespace cordon::audit {

// How each line of an extract begins that is not a record.
inline constexpr std::string_view kExtractOpening = R"({"extract":)";

// A record must meet every condition that is set.
struct Query {
  std::optional<Time> since;  // inclusive
  std::optional<Time> until;  // exclusive
  std::string id;             // of an action, a tool call, a session, a conversation or a record
  std::string target;         // a glob in which * matches any text, slashes included
  // Also matches a path: `target` as a policy's rule would read it, if it could be one.
  std::function<bool(std::string_view)> target_as_rule;
  std::string profile;  // "default" is also that of a request that named none
  std::vector<std::pair<Field, std::string>> equal;

  bool matches_all() const {
    return !since && !until && id.empty() && target.empty() && profile.empty() && equal.empty();
  }
};

// The records that meet a query, oldest first.
class Search {
 public:
  Search(const Store& store, Query query);

  // Goes to the last `count` matches, or to before them.
  void seek_to_last(std::size_t count);
  // Moves to the next match. False at the end of what is written so far.
  bool next();

  Record& record() { return record_; }
  std::string_view line() const { return line_; }
  Cursor& cursor() { return cursor_; }
  // Among the lines that had to be parsed.
  std::size_t damaged_lines() const { return damaged_lines_; }

 private:
  bool could_match(std::string_view line) const;
  bool matches() const;
  bool matches_target(Field field, Field names) const;
  bool matches_target(std::string target) const;

  Query query_;
  // Most lines are ruled out by these, without being parsed.
  std::vector<std::string> needles_;
  std::string target_needle_;  // in a record of several files, a slash may divide it
  std::string since_text_, until_text_;
  Cursor cursor_;
  Record record_;
  std::string_view line_;
  std::size_t damaged_lines_ = 0;
};

}  // namespace cordon::audit
