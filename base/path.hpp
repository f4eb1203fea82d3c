// Absolute paths as text. All but split_path take normal ones: no empty name, "." or "..".
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cordon {

// A folder is within itself.
inline bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (path.size() == folder.size() || path[folder.size()] == '/' || folder == "/");
}

// The parent of / is /.
std::string parent_of(std::string_view path);
inline std::string last_name(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }
std::string join_path(std::string_view folder, std::string_view name);
// What `path`, which is within `from`, is called once `from` is called `to`.
std::string rebase(std::string_view path, std::string_view from, std::string_view to);
// The names in a path, without empty ones.
std::vector<std::string_view> split_path(std::string_view path);

}  // namespace cordon
