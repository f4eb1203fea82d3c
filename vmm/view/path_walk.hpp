#pragma once

#include <string>
#include <string_view>

namespace cordon::vmm {

// A position on the way along a guest path, and the names still ahead. It touches no file: its owner looks at
// each place and says which are links. A link's text is a guest path, wherever the link lies.
class PathWalk {
 public:
  // A relative `path` starts at `start`, which is absolute and normal.
  PathWalk(std::string start, std::string_view path) : at_(std::move(start)) { prepend(path); }

  const std::string& at() const { return at_; }
  bool is_at_end() const { return ahead_.empty(); }
  bool next_is_parent() const { return !ahead_.empty() && before_parent().empty(); }
  // Whether the path, or a link that ends it, ends in a slash.
  bool has_trailing_slash() const { return trailing_slash_; }
  // Where the names ahead lead if none is a link, as far as the first "..".
  std::string spelled() const;

  // Takes the next name, if there is one.
  void step();
  // Several names come before any "..", so that leap() can take them at once.
  bool can_leap() const;
  void leap();
  // Puts a link's text in place of the last name taken. False once there have been too many, as in Linux.
  [[nodiscard]] bool follow(std::string_view target);

 private:
  void prepend(std::string_view path);
  std::string_view before_parent() const;
  void take(std::size_t size);
  void go_up();

  std::string at_;
  std::string ahead_;  // each name follows a slash, and none is empty or "."
  int links_ = 0;
  bool trailing_slash_ = false;
};

}  // namespace cordon::vmm
