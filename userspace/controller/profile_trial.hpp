#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "userspace/controller/pool.hpp"
#include "userspace/controller/profiles.hpp"

namespace cordon::controller {

// Finds out whether Python starts under each new profile, by preparing a cell for one after another.
// Destroying it ends the trial.
class ProfileTrial {
 public:
  // Gets the first failure, if any. It may destroy the trial.
  using Done = std::function<void(Expected<>)>;

  // `standing` is the fallback's pool, or null if it needs no trial. `proven` has policies that need none.
  ProfileTrial(Services& services, const Profiles& profiles, const Profiles* proven,
               std::shared_ptr<Pool> standing, Done done);

 private:
  struct Candidate {
    std::string name;
    Pool::Recipe recipe;
  };

  void wait_for(std::shared_ptr<Pool> pool, const std::string& name);
  void try_next();

  Services& services_;
  std::deque<Candidate> untried_;
  Done done_;
  std::shared_ptr<Pool> pool_;
  Alarm start_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace cordon::controller
