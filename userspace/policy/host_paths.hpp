// What the host's links and bind mounts make of a rule's path.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "userspace/policy/glob.hpp"

namespace cordon::policy {

inline constexpr std::size_t kMostLinks = 40;  // as in Linux

struct Resolved {
  std::string path;                // the part that does not exist is kept as written
  std::vector<std::string> links;  // each link that was followed, by its own resolved path
  int error = 0;                   // why the path does not exist
  std::vector<std::string> left;   // each folder that a ".." led out of
};

// Follows the host's links, and remembers each name that it has looked at.
class LinkResolver {
 public:
  // A relative path starts at the working directory.
  Resolved resolve(std::string_view path);

 private:
  struct Entry {
    std::string target;  // empty unless it is a link
    int error = 0;
  };
  const Entry& examine(const std::string& path);
  void walk(std::string_view path, Resolved& resolved);

  std::unordered_map<std::string, Entry> entries_;
};

// The host's mounts, as far as they give one file two names.
class MountTable {
 public:
  // `mountinfo` is the text of /proc/self/mountinfo.
  explicit MountTable(std::string_view mountinfo);

  // Patterns for the other names under which what `glob` covers is mounted.
  std::vector<Glob> aliases(const Glob& glob) const;

 private:
  struct Entry {
    std::string root;  // within its file system
    std::string point;
  };
  std::vector<std::vector<Entry>> shared_;  // the mounts of each file system that has several
};

// A relative `path` as seen from `folder`, with its ".." taken here and now. An absolute one is unchanged.
std::string absolute_from(const std::string& folder, std::string_view path);

bool is_folder(const std::string& path);
bool is_file(const std::string& path);

}  // namespace cordon::policy
