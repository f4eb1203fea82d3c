#include "userspace/controller/profiles.hpp"

#include <algorithm>
#include <set>

#include "userspace/common/expected.hpp"
#include "userspace/policy/compile.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::controller {
namespace {

using Layers = std::vector<std::shared_ptr<const policy::Layer>>;

// The ceilings that can be read, each by itself. A file is read once, however many profiles it is over.
class ValidCeilings {
 public:
  const Layers* find(const std::string& path) {
    auto [entry, is_new] = read_.try_emplace(path);
    if (is_new) {
      entry->second = expect_from([&] {
        return policy::compile(policy::load({.ceilings = {path}, .system_ceilings = ""}), {})
            ->policy->layers();
      });
    }
    return entry->second ? &entry->second.value() : nullptr;
  }

 private:
  std::map<std::string, Expected<Layers>> read_;
};

std::set<std::string> ceiling_paths(const std::string& name, const Profile& profile, const Settings& wanted) {
  std::set<std::string> paths(wanted.ceilings.begin(), wanted.ceilings.end());
  paths.insert(profile.settings.ceilings.begin(), profile.settings.ceilings.end());
  if (const auto same = wanted.profiles.find(name); same != wanted.profiles.end())
    paths.insert(same->second.ceilings.begin(), same->second.ceilings.end());
  for (std::string& path : policy::system_ceiling_files()) paths.insert(std::move(path));
  return paths;
}

// A ceiling binds beside its earlier text, not in its place: a rule that it dropped may have moved to a file
// that cannot be used yet.
void bind_ceilings(Profile& profile, const std::set<std::string>& paths, ValidCeilings& valid) {
  Layers layers = profile.last_good->layers();
  for (const std::string& path : paths) {
    // A ceiling that has been spoilt goes on binding as it last did.
    const Layers* current = valid.find(path);
    for (const auto& layer : current ? *current : profile.policy->layers()) {
      const auto is_same = [&](const auto& held) {
        return held->role == layer->role && held->text == layer->text;
      };
      if (layer->bounds() && layer->top_file == path && std::ranges::none_of(layers, is_same))
        layers.push_back(layer);
    }
  }
  try {
    profile.policy = std::make_shared<const policy::Policy>(std::move(layers));
    profile.contradiction.reset();
  } catch (const Error& error) {
    profile.contradiction.emplace(std::string("the profile contradicts a ceiling: ") + error.what());
  }
}

}  // namespace

bool Profile::admits(const Origin& origin) const {
  const Caller& caller = origin.caller;
  return settings.everyone || !origin.principal.empty() ||
         std::ranges::count(settings.users, caller.uid) > 0 ||
         std::ranges::any_of(settings.groups, [&](gid_t group) { return caller.in_group(group); });
}

Profiles::Profiles(const Settings& settings) {
  std::map<std::string, ProfileSettings> wanted = settings.profiles;
  if (!wanted.empty() && !settings.policies.empty()) {
    throw Error("no request could use " + settings.policies.front() +
                ", since there are profiles; list it under [profiles.default]");
  }
  // Naming a folder grants it here, which would be a way round the profiles if there were any.
  if (!wanted.contains("default"))
    wanted[""] = {
        .policies = settings.policies, .everyone = settings.profiles.empty(), .request_grants = true};
  for (auto& [name, profile] : wanted) {
    std::set<std::string> own_ceilings(profile.ceilings.begin(), profile.ceilings.end());
    for (const std::string& path : settings.ceilings) own_ceilings.erase(path);
    profile.ceilings.insert(profile.ceilings.end(), settings.ceilings.begin(), settings.ceilings.end());
    auto files = std::make_shared<std::vector<std::string>>(profile.policies);
    files->insert(files->end(), profile.ceilings.begin(), profile.ceilings.end());
    const auto policy = policy::load({profile.policies, profile.ceilings});
    profiles_[name] = {profile, policy, std::move(files), policy, {}, std::move(own_ceilings)};
  }
}

Profiles Profiles::under_current_ceilings(const Settings& wanted) const {
  Profiles bound = *this;
  ValidCeilings valid;
  for (auto& [name, profile] : bound.profiles_)
    bind_ceilings(profile, ceiling_paths(name, profile, wanted), valid);
  return bound;
}

const Profile& Profiles::fallback() const { return profiles_.at(profiles_.contains("") ? "" : "default"); }

bool Profiles::has(const policy::Policy& policy) const {
  return std::ranges::any_of(profiles_, [&](const auto& entry) {
    return entry.second.last_good->files_sha256() == policy.files_sha256();
  });
}

const Profile& Profiles::choose(const Origin& origin, const std::string& name) const {
  const auto named = profiles_.find(name);
  const Profile* profile = named == profiles_.end() ? nullptr : &named->second;
  if (name.empty()) profile = &fallback();
  // One answer for both, so that a caller cannot list the profiles of others.
  if (!profile || !profile->admits(origin)) {
    throw Error("there is no profile \"" + (name.empty() ? "default" : name) + "\" that uid " +
                std::to_string(origin.caller.uid) + " may use" + (name.empty() ? "; name a profile" : ""));
  }
  if (profile->contradiction) throw Error(*profile->contradiction);
  return *profile;
}

}  // namespace cordon::controller
