#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "userspace/controller/origin.hpp"
#include "userspace/controller/settings.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::controller {

// A policy in force, and who may use it.
struct Profile {
  ProfileSettings settings;
  std::shared_ptr<const policy::Policy> policy;
  std::shared_ptr<const std::vector<std::string>> files;  // its policies, then its ceilings
  std::shared_ptr<const policy::Policy> last_good;        // `policy`, less any ceiling that was bound over it
  std::optional<Error> contradiction;                     // with a new ceiling; the profile then runs nothing
  std::set<std::string> own_ceilings;                     // that are not over the whole host

  bool admits(const Origin& origin) const;
};

// Owns every policy of a controller. They are loaded together, so that a reload changes all or none.
class Profiles {
 public:
  // Throws Error.
  explicit Profiles(const Settings& settings);

  // These profiles under each valid ceiling as it is now, whatever is wrong with any other file. That
  // includes the ceilings that `wanted` adds.
  Profiles under_current_ceilings(const Settings& wanted) const;

  // Throws Error unless the profile exists and `origin` may use it.
  const Profile& choose(const Origin& origin, const std::string& name) const;
  // The profile of requests that name none. It admits nobody if there are others, and none is "default".
  const Profile& fallback() const;
  // Whether one was loaded as `policy`.
  bool has(const policy::Policy& policy) const;
  const std::map<std::string, Profile>& all() const { return profiles_; }

 private:
  std::map<std::string, Profile> profiles_;
};

}  // namespace cordon::controller
