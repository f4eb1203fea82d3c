#include "userspace/common/search_path.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

namespace cordon {

std::optional<std::string> search_path(std::string_view folders, const std::string& name,
                                       const std::string& start) {
  std::istringstream list{std::string(folders)};
  for (std::string folder; std::getline(list, folder, ':');) {
    const auto program = std::filesystem::path(start) / folder / name;
    std::error_code absent;
    if (::faccessat(AT_FDCWD, program.c_str(), X_OK, AT_EACCESS) == 0 && is_regular_file(program, absent))
      return absolute(program);
  }
  return {};
}

}  // namespace cordon
