// The files that results link to, kept for resources/read.
#pragma once

#include <cstddef>
#include <deque>
#include <string>

#include "userspace/common/json_fwd.hpp"

namespace cordon::mcp {

// Owns one client's most recent files. The oldest make room for the newest.
class FileShelf {
 public:
  struct File {
    std::string uri;
    std::string media_type;
    std::string bytes;

    bool is_text() const;
    Json contents() const;
  };

  void keep(File file);
  // Null if it is not here, or no longer.
  const File* find(const std::string& uri) const;

 private:
  std::deque<File> files_;
  std::size_t bytes_ = 0;
};

}  // namespace cordon::mcp
