#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace cordon::controller {

using WallClock = std::chrono::system_clock;

// Changes when one of `paths` appears, goes or changes. Empty if one has changed since `unchanged_since`.
std::string fingerprint(const std::vector<std::string>& paths,
                        WallClock::time_point unchanged_since = WallClock::time_point::max());

struct Template {
  Fd file;
  std::vector<std::string> dependencies;
  std::string fingerprint;  // of the dependencies, when it was built
  WallClock::time_point built;

  bool dependencies_changed() const;
  // Clones share a hash seed and an address layout, so no template is used for long.
  bool is_old() const;
};

// cordon under the XDG cache folder, or empty if the user has none.
std::string default_cache_folder();

// Templates on disk, for later processes. A folder that is not private to this user holds none.
class TemplateCache {
 public:
  // They go in a folder of their own within `cache`, if that is not empty.
  explicit TemplateCache(const std::string& cache) : folder_(cache.empty() ? "" : cache + "/templates") {}

  const std::string& folder() const { return folder_; }
  // Creates the folder if need be.
  bool is_usable() const { return static_cast<bool>(create_folder()); }
  // The caller checks the dependencies, and the spawner the content.
  std::optional<Template> find(const std::string& key) const;
  // Returns whether it could. Any thread may call this.
  bool store(const std::string& key, const Template& built) const;

 private:
  Fd open_folder() const;
  Fd create_folder() const;

  std::string folder_;
};

}  // namespace cordon::controller
