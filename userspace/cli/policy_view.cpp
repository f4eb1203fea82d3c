// The policy that this host would put over one caller, or one profile.
#include <filesystem>

#include "userspace/api/config.hpp"
#include "userspace/cli/policy_reports.hpp"

namespace cordon::cli {
namespace {

constexpr const char* kServiceConfig = "/etc/cordon/cordon.toml";

// -p takes the place of the profile's own policies, so that a candidate can be tried under its ceilings.
policy::Sources profile_sources(const PolicyOptions& options, const controller::Settings& settings) {
  controller::ProfileSettings profile{.policies = settings.policies};
  const std::string name = options.profile.empty() ? "default" : options.profile;
  if (const auto found = settings.profiles.find(name); found != settings.profiles.end()) {
    profile = found->second;
  } else if (name != "default" || !settings.profiles.empty()) {
    std::string names;
    for (const auto& [other, ignored] : settings.profiles) names += (names.empty() ? "" : ", ") + other;
    throw Error("there is no profile \"" + name + "\"" +
                (names.empty() ? "" : "; use --profile with one of " + names));
  }
  policy::Sources sources = options.sources;
  if (sources.policies.empty()) sources.policies = profile.policies;
  for (const auto& ceilings : {profile.ceilings, settings.ceilings})
    sources.ceilings.insert(sources.ceilings.end(), ceilings.begin(), ceilings.end());
  return sources;
}

}  // namespace

PolicyView view_policy(const PolicyOptions& options, bool may_lack_config) {
  policy::Occasion occasion;
  if (!options.user.empty()) {
    occasion.account = policy::Account::find(options.user);
    if (!occasion.account) throw Error("there is no user \"" + options.user + "\"");
  }
  std::string path = options.config;
  if (path.empty() && !options.profile.empty()) {
    std::error_code error;
    if (std::filesystem::exists(kServiceConfig, error) || error) {
      path = kServiceConfig;
    } else if (!may_lack_config) {
      throw Error(std::string("there is no ") + kServiceConfig +
                  "; name the file that has the profile with --config");
    }
  }
  if (path.empty()) return {policy::load(options.sources, std::move(occasion))};
  const controller::Settings settings = api::read_config(path).controller;
  return {policy::load(profile_sources(options, settings), std::move(occasion)), settings.audit_log,
          settings.cache_folder, settings.secret_files};
}

}  // namespace cordon::cli
