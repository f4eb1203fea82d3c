#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "userspace/controller/confinement_cache.hpp"
#include "userspace/controller/pools.hpp"
#include "userspace/controller/posture.hpp"
#include "userspace/controller/profile_trial.hpp"

namespace cordon::controller {

// Owns the profiles in force, and replaces them once new ones have been shown to work. Controller says what
// its methods do.
class Reloader {
 public:
  using Done = std::function<void(Expected<>)>;

  Reloader(Services& services, Pools& pools, ConfinementCache& confinements, Profiles profiles,
           std::size_t ready_cells);

  void warm_up(Done done);
  void reload(Settings settings, Done done);
  void bind_ceilings(Settings wanted, std::function<void()> bound);
  void abandon() { attempt_.reset(); }
  void note_failure(const std::string& cause);
  void note_stale(std::vector<std::string> files);
  const Posture& posture() const { return posture_; }
  const Profiles& profiles() const { return profiles_; }

 private:
  // New settings, while they are being proven.
  struct Attempt {
    Settings settings;
    Done done;
    std::optional<Profiles> profiles;
    std::shared_ptr<Pool> standing;
    std::optional<ProfileTrial> trial;
  };

  void require_enforcers(const Profiles& loaded) const;
  std::shared_ptr<Pool> open_standing_pool(const Profiles& loaded, std::size_t size);
  void start_trial(Profiles loaded);
  void adopt(Attempt& proven);
  void put_in_force(Profiles loaded, const std::shared_ptr<Pool>& standing);
  void log_profile(const std::string& name, const Profile& profile, const Posture& posture);
  void finish(Expected<> outcome) { std::exchange(attempt_, nullptr)->done(std::move(outcome)); }

  Services& services_;
  Pools& pools_;
  ConfinementCache& confinements_;
  Profiles profiles_;
  Posture posture_;
  std::size_t ready_cells_;
  std::optional<ProfileTrial> first_trial_;
  std::shared_ptr<Attempt> attempt_;
};

// Writes a policy_load record. Throws Error.
void log_policy(audit::Log& log, const std::string& profile, const std::vector<std::string>& files,
                const policy::Policy& policy);

}  // namespace cordon::controller
