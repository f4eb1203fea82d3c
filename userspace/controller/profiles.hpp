#pragma once

#include <map>
#include <memory>
#include <string>

#include "userspace/controller/origin.hpp"
#include "userspace/controller/settings.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::controller {

struct Profile {
  ProfileSettings settings;
  std::shared_ptr<const policy::Policy> policy;
  std::shared_ptr<const std::vector<std::string>> files;  // its policies, then its ceilings

  bool admits(const Origin& origin) const;
};

// Every policy of a controller, loaded together, so that a reload changes all or none.
class Profiles {
 public:
  // Throws Error.
  explicit Profiles(const Settings& settings);

  // Throws Error unless the profile exists and `origin` may use it.
  const Profile& choose(const Origin& origin, const std::string& name) const;
  // The profile of requests that name none.
  const Profile& fallback() const;
  bool has(const policy::Policy& policy) const;
  const std::map<std::string, Profile>& all() const { return profiles_; }

 private:
  std::map<std::string, Profile> profiles_;
};

}  // namespace cordon::controller
