#include "vmm/view/path_walk.hpp"

#include <algorithm>

#include "base/path.hpp"

namespace cordon::vmm {

std::string PathWalk::spelled() const {
  std::string end = at_;
  for (const std::string& name : ahead_) {
    if (name == "..") break;
    end.append(end == "/" ? "" : "/").append(name);
  }
  return end;
}

void PathWalk::step() {
  if (ahead_.empty()) return;
  at_ = next_is_parent() ? parent_of(at_) : join_path(at_, ahead_.front());
  ahead_.pop_front();
}

bool PathWalk::can_leap() const {
  return ahead_.size() > 1 && std::ranges::find(ahead_, "..") == ahead_.end();
}

void PathWalk::leap() {
  at_ = spelled();
  ahead_.clear();
}

bool PathWalk::follow(std::string_view target) {
  constexpr int kMostLinks = 40;
  if (++links_ > kMostLinks) return false;
  at_ = parent_of(at_);
  prepend(target);
  return true;
}

void PathWalk::prepend(std::string_view path) {
  if (path.starts_with('/')) at_.assign(1, '/');
  if (ahead_.empty() && path.ends_with('/')) trailing_slash_ = true;
  auto next = ahead_.begin();
  for (const std::string_view name : split_path(path)) {
    if (name != ".") next = ++ahead_.emplace(next, name);
  }
}

}  // namespace cordon::vmm
