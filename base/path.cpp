#include "base/path.hpp"

#include <algorithm>

namespace cordon {

std::string parent_of(std::string_view path) {
  return std::string(path.substr(0, std::max<std::size_t>(path.rfind('/'), 1)));
}

std::string join_path(std::string_view folder, std::string_view name) {
  return std::string(folder).append(folder == "/" ? "" : "/").append(name);
}

std::string rebase(std::string_view path, std::string_view from, std::string_view to) {
  return path == from ? std::string(to) : join_path(to, path.substr(from == "/" ? 1 : from.size() + 1));
}

std::vector<std::string_view> split_path(std::string_view path) {
  std::vector<std::string_view> names;
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    if (!name.empty()) names.push_back(name);
    path.remove_prefix(std::min(name.size() + 1, path.size()));
  }
  return names;
}

}  // namespace cordon
