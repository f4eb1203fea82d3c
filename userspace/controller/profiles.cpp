#include "userspace/controller/profiles.hpp"

#include <algorithm>

namespace cordon::controller {

bool Profile::admits(const Origin& origin) const {
  const Caller& caller = origin.caller;
  return settings.everyone || !origin.principal.empty() ||
         std::ranges::count(settings.users, caller.uid) > 0 ||
         std::ranges::any_of(settings.groups, [&](gid_t group) { return caller.in_group(group); });
}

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
    auto files = std::make_shared<std::vector<std::string>>(profile.policies);
    files->insert(files->end(), profile.ceilings.begin(), profile.ceilings.end());
    profiles_[name] = {profile, policy::load({profile.policies, profile.ceilings}), std::move(files)};
  }
}

const Profile& Profiles::fallback() const { return profiles_.at(profiles_.contains("") ? "" : "default"); }

bool Profiles::has(const policy::Policy& policy) const {
  return std::ranges::any_of(
      profiles_, [&](const auto& entry) { return entry.second.policy->sha256() == policy.sha256(); });
}

const Profile& Profiles::choose(const Origin& origin, const std::string& name) const {
  const auto named = profiles_.find(name);
  const Profile* profile = named == profiles_.end() ? nullptr : &named->second;
  if (name.empty()) profile = &fallback();
  // One answer for both, so that a caller cannot list the profiles of others.
  if (!profile || !profile->admits(origin)) {
    throw Error("there is no profile \"" + (name.empty() ? "default" : name) + "\" that uid " +
                std::to_string(origin.caller.uid) + " may use");
  }
  return *profile;
}

}  // namespace cordon::controller
