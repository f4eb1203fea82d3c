#include "vmm/view/path_walk.hpp"

#include <algorithm>

namespace cordon::vmm {

std::string PathWalk::spelled() const {
  const std::string_view names = before_parent();
  std::string end;
  end.reserve(at_.size() + names.size());
  if (at_ != "/" || names.empty()) end.append(at_);
  end.append(names);
  return end;
}

void PathWalk::step() {
  if (next_is_parent()) {
    go_up();
    ahead_.erase(0, std::size("/..") - 1);
  } else if (!ahead_.empty()) {
    take(ahead_.find('/', 1));
  }
}

bool PathWalk::can_leap() const { return before_parent().find('/', 1) != std::string_view::npos; }

void PathWalk::leap() { take(before_parent().size()); }

bool PathWalk::follow(std::string_view target) {
  constexpr int kMostLinks = 40;
  if (++links_ > kMostLinks) return false;
  go_up();
  prepend(target);
  return true;
}

void PathWalk::prepend(std::string_view path) {
  if (path.starts_with('/')) at_.assign(1, '/');
  if (ahead_.empty() && path.ends_with('/')) trailing_slash_ = true;
  std::string names;
  names.reserve(1 + path.size() + ahead_.size());
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if (!name.empty() && name != ".") names.append(1, '/').append(name);
    path.remove_prefix(std::min(name.size() + 1, path.size()));
  }
  ahead_ = std::move(names.append(ahead_));
}

std::string_view PathWalk::before_parent() const {
  const std::string_view names = ahead_;
  for (std::size_t dots = names.find(".."); dots != names.npos; dots = names.find("..", dots + 2)) {
    if (names[dots - 1] == '/' && (dots + 2 == names.size() || names[dots + 2] == '/'))
      return names.substr(0, dots - 1);
  }
  return names;
}

void PathWalk::take(std::size_t size) {
  if (at_ == "/") at_.clear();
  at_.append(ahead_, 0, size);
  ahead_.erase(0, size);
}

void PathWalk::go_up() { at_.resize(std::max<std::size_t>(at_.rfind('/'), 1)); }

}  // namespace cordon::vmm
