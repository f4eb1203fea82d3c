#include "userspace/controller/profiles.hpp"

#include <algorithm>

namespace cordon::controller {
namespace {

bool admits(const ProfileSettings& profile, const Origin& origin) {
  const Caller& caller = origin.caller;
  return profile.everyone || !origin.principal.empty() || std::ranges::count(profile.users, caller.uid) > 0 ||
         std::ranges::any_of(profile.groups, [&](gid_t group) { return caller.in_group(group); });
}

}  // namespace

Profiles::Profiles(const Settings& settings) {
  std::map<std::string, ProfileSettings> wanted = settings.profiles;
  if (!wanted.contains("default")) {
    wanted[""] = {.policies = settings.policies, .everyone = true, .request_grants = true};
  } else if (!settings.policies.empty()) {
    throw Error("no request could use " + settings.policies.front() +
                ", since a profile is called \"default\"");
  }
  for (auto& [name, profile] : wanted) {
    profile.ceilings.insert(profile.ceilings.end(), settings.ceilings.begin(), settings.ceilings.end());
    profiles_[name] = {profile, policy::load({profile.policies, profile.ceilings})};
  }
}

const Profile& Profiles::fallback() const { return profiles_.at(profiles_.contains("") ? "" : "default"); }

const Profile& Profiles::choose(const Origin& origin, const std::string& name) const {
  const auto named = profiles_.find(name);
  const Profile* profile = named == profiles_.end() ? nullptr : &named->second;
  if (name.empty()) profile = &fallback();
  // One answer for both, so that a caller cannot list the profiles of others.
  if (!profile || !admits(profile->settings, origin)) {
    throw Error("there is no profile \"" + (name.empty() ? "default" : name) + "\" that uid " +
                std::to_string(origin.caller.uid) + " may use");
  }
  return *profile;
}

}  // namespace cordon::controller
