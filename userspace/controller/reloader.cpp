#include "userspace/controller/reloader.hpp"

#include "userspace/common/json.hpp"
#include "userspace/controller/meaning.hpp"

namespace cordon::controller {
namespace {

// Throws Error unless each profile compiles.
void compile_all(const Profiles& profiles, const std::vector<std::string>& protected_paths) {
  for (const auto& [name, profile] : profiles.all())
    policy::compile(profile.policy, {.protected_paths = protected_paths});
}

audit::PolicyLoadEntry loaded_entry(const std::string& profile, const std::vector<std::string>& files,
                                    const policy::Policy& policy) {
  using enum audit::Field;
  return audit::PolicyLoadEntry()
      .set(kPolicySha256, policy.sha256())
      .set(kFiles, files)
      .set(kStatus, "ok")
      .set(kProfile, profile);
}

}  // namespace

void log_policy(audit::Log& log, const std::string& profile, const std::vector<std::string>& files,
                const policy::Policy& policy) {
  log.append(loaded_entry(profile, files, policy)
                 .set(audit::Field::kMeaningSha256, Meanings().sha256(policy.layers())));
}

Reloader::Reloader(Services& services, Pools& pools, ConfinementCache& confinements, Profiles profiles,
                   std::size_t ready_cells)
    : services_(services),
      pools_(pools),
      confinements_(confinements),
      profiles_(std::move(profiles)),
      ready_cells_(ready_cells) {}

void Reloader::warm_up(Done done) {
  compile_all(profiles_, services_.protected_paths);
  require_enforcers(profiles_);
  const auto standing = open_standing_pool(profiles_, ready_cells_);
  put_in_force(profiles_, standing);
  first_trial_.emplace(services_, profiles_, nullptr, standing, std::move(done));
}

void Reloader::reload(Settings settings, Done done) {
  attempt_ = std::make_shared<Attempt>();
  attempt_->settings = settings;
  attempt_->done = std::move(done);
  auto paths = with_paths(services_.protected_paths, settings.secret_files);
  const auto load = [settings = std::move(settings), paths = std::move(paths)] {
    Profiles loaded(settings);
    compile_all(loaded, paths);
    return loaded;
  };
  services_.housekeeper.compute(load, [this, current = std::weak_ptr(attempt_)](auto&& loaded) {
    if (current.expired()) return;
    try {
      start_trial(loaded());
    } catch (const std::exception& error) {
      finish(error);
    }
  });
}

void Reloader::bind_ceilings(Settings wanted, std::function<void()> bound) {
  services_.housekeeper.compute(
      [current = profiles_, wanted = std::move(wanted)] { return current.under_current_ceilings(wanted); },
      [this, bound = std::move(bound)](auto&& outcome) {
        try {
          const Profiles before = std::exchange(profiles_, outcome());
          Posture posture(profiles_, &services_.enforcement);
          posture.stale = std::move(posture_.stale);
          posture.reload_error = std::move(posture_.reload_error);
          posture_ = std::move(posture);
          services_.log.announce(posture_.members());
          for (const auto& [name, profile] : profiles_.all())
            if (profile.policy->sha256() != before.all().at(name).policy->sha256())
              log_profile(name, profile, posture_);
        } catch (const std::exception&) {  // the reload that follows meets the same fault, and reports it
        }
        bound();
      });
}

void Reloader::require_enforcers(const Profiles& loaded) const {
  for (const auto& [name, profile] : loaded.all()) services_.enforcement.enforcers_for(*profile.policy);
}

std::shared_ptr<Pool> Reloader::open_standing_pool(const Profiles& loaded, std::size_t size) {
  return Pool::open(services_, {Caller::self(), loaded.fallback().policy, &kPythonRuntime}, size);
}

// A policy that has not changed is not tried again, so that its faults cannot keep a revoked token valid.
void Reloader::start_trial(Profiles loaded) {
  Attempt& attempt = *attempt_;
  require_enforcers(loaded);
  const egress::Broker checks_its_settings(services_.io, attempt.settings.network);
  services_.protected_paths = with_paths(services_.protected_paths, attempt.settings.secret_files);
  attempt.standing = open_standing_pool(loaded, attempt.settings.ready_cells);
  const auto unproven = profiles_.has(*loaded.fallback().policy) ? nullptr : attempt.standing;
  attempt.profiles = std::move(loaded);
  attempt.trial.emplace(services_, *attempt.profiles, &profiles_, unproven, [this](Expected<> outcome) {
    try {
      if (outcome) adopt(*attempt_);
    } catch (const std::exception& error) {
      outcome = error;
    }
    finish(std::move(outcome));
  });
}

void Reloader::adopt(Attempt& proven) {
  ready_cells_ = proven.settings.ready_cells;
  put_in_force(std::move(*proven.profiles), proven.standing);
  services_.egress.reconfigure(proven.settings.network);
}

// The records come first, so that no policy is in force that the log does not show.
void Reloader::put_in_force(Profiles loaded, const std::shared_ptr<Pool>& standing) {
  Posture posture(loaded, &services_.enforcement);
  services_.log.announce(posture.members());
  for (const auto& [name, profile] : loaded.all()) log_profile(name, profile, posture);
  profiles_ = std::move(loaded);
  posture_ = std::move(posture);
  pools_.reset(standing, ready_cells_);
  confinements_.reset(standing->recipe().policy);
}

void Reloader::log_profile(const std::string& name, const Profile& profile, const Posture& posture) {
  using enum audit::Field;
  services_.log.keep_policy(profile.policy->sha256(), profile.policy->canonical_text());
  audit::PolicyLoadEntry entry = loaded_entry(name, *profile.files, *profile.policy);
  if (const auto one = posture.profiles.find(name.empty() ? "default" : name); one != posture.profiles.end())
    entry.set(kMeaningSha256, one->second.meaning_sha256).set(kEnforcers, one->second.enforcers);
  services_.log.append(entry.set(kCeilingsSha256, posture.ceilings_sha256));
}

void Reloader::note_stale(std::vector<std::string> files) {
  if (files == posture_.stale) return;
  posture_.stale = std::move(files);
  services_.log.announce(posture_.members());
}

void Reloader::note_failure(const std::string& cause) {
  using enum audit::Field;
  posture_.reload_error = cause;
  services_.log.append(audit::PolicyLoadEntry()
                           .set(kPolicySha256, profiles_.fallback().policy->sha256())
                           .set(kFiles, std::vector<std::string>())
                           .set(kStatus, "error")
                           .set(kError, cause)
                           .set(kCeilingsSha256, posture_.ceilings_sha256)
                           .set(kStale, posture_.stale));
}

}  // namespace cordon::controller
