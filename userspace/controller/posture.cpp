#include "userspace/controller/posture.hpp"

#include <algorithm>
#include <filesystem>

#include "userspace/common/text.hpp"
#include "userspace/controller/confinement.hpp"
#include "userspace/controller/meaning.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::controller {
namespace {

std::string without_line_endings(std::string_view text) {
  std::string bare(without_byte_order_mark(text));
  std::erase(bare, '\r');
  return bare.erase(bare.find_last_not_of('\n') + 1);
}

// A ceiling has two texts while a failed reload leaves its old one binding beside its new one.
std::map<std::string, std::set<std::string_view>> texts_in_force(const Posture& posture) {
  std::map<std::string, std::set<std::string_view>> texts;
  for (const auto& [name, one] : posture.profiles) {
    for (const auto& layer : one.profile.policy->layers())
      if (!layer->path.empty()) texts[layer->path].insert(layer->text);
  }
  return texts;
}

}  // namespace

Posture::Posture(const Profiles& in_force, const Enforcement* enforcement) {
  Meanings meanings;
  std::vector<std::shared_ptr<const policy::Layer>> host_wide;
  const Profile& fallback = in_force.fallback();
  for (const auto& layer : fallback.policy->layers()) {
    if (layer->role != policy::Role::kCeiling || fallback.own_ceilings.contains(layer->top_file)) continue;
    host_wide.push_back(layer);
    ceilings.insert(layer->path);
  }
  ceilings_sha256 = meanings.sha256(host_wide);

  for (const auto& [name, profile] : in_force.all()) {
    // Beside named profiles, the unnamed one admits nobody.
    if (name.empty() && in_force.all().size() > 1) continue;
    ProfilePosture& one = profiles[name.empty() ? "default" : name];
    one = {profile, meanings.sha256(profile.policy->layers())};
    try {
      if (profile.contradiction) throw Error(*profile.contradiction);
      if (enforcement) one.enforcers = enforcement->enforcers_for(*profile.policy);
    } catch (const Error& error) {
      one.error = error.what();
    }
    for (const std::string& enforcer : one.enforcers)
      if (std::ranges::count(enforcers, enforcer) == 0) enforcers.push_back(enforcer);
  }
  if (enforcement) why_no_bpf_lsm = enforcement->why_no_kernel_enforcer();
}

std::vector<std::string> Posture::files(const Settings& wanted) const {
  std::set<std::string> paths;
  for (const auto& [path, texts] : texts_in_force(*this)) paths.insert(path);
  const auto add = [&](const auto& settings) {
    paths.insert(settings.policies.begin(), settings.policies.end());
    paths.insert(settings.ceilings.begin(), settings.ceilings.end());
  };
  add(wanted);
  for (const auto& [name, profile] : wanted.profiles) add(profile);
  for (std::string& path : policy::system_ceiling_files()) paths.insert(std::move(path));
  return {paths.begin(), paths.end()};
}

std::vector<std::string> Posture::find_stale(const Settings& wanted) const {
  const auto texts = texts_in_force(*this);
  std::vector<std::string> paths = files(wanted);
  std::erase_if(paths, [&](const std::string& path) {
    const auto known = texts.find(path);
    return known != texts.end() && std::ranges::none_of(known->second, [&](std::string_view text) {
             return has_changed(path, text);
           });
  });
  return paths;
}

audit::Members Posture::members() const {
  using enum audit::Field;
  std::vector<std::string> hashes;
  hashes.reserve(profiles.size());
  for (const auto& [name, one] : profiles) hashes.push_back(name + "=" + one.meaning_sha256);
  audit::Members members;
  members.add(kCeilingsSha256, ceilings_sha256);
  members.add(kEnforcers, enforcers);
  members.add(kProfiles, hashes);
  if (!stale.empty()) members.add(kStale, stale);
  return members;
}

bool has_changed(const std::string& path, std::string_view text) try {
  std::error_code missing;
  if (std::filesystem::is_other(path, missing)) return false;
  return without_line_endings(policy::read_small_file(path)) != without_line_endings(text);
} catch (const Error&) {
  return true;
}

}  // namespace cordon::controller
