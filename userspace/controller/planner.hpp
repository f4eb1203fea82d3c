#pragma once

#include <map>
#include <memory>

#include "userspace/controller/plan.hpp"
#include "userspace/controller/profiles.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::controller {

// Turns requests into plans, and keeps the compiled policies and pools that they share fresh.
class Planner {
 public:
  Planner(Services& services, std::size_t ready_cells);

  // Throws Error.
  Plan plan(const Origin& origin, const Profile& profile, const ActionRequest& request);
  // Keeps a pool ready for the controller's own user under `policy`, and drops what other policies had.
  std::shared_ptr<Pool> reset(const std::shared_ptr<const policy::Policy>& policy, std::size_t ready_cells);
  std::size_t ready_cells() const;

 private:
  using PolicyPointer = std::shared_ptr<const policy::Policy>;
  struct KeptPool {
    PolicyPointer policy;
    std::shared_ptr<Pool> pool;
    std::shared_ptr<Pool> successor;  // takes over from an old template once it is ready
    Clock::time_point used;
  };
  struct KeptConfinement {
    std::shared_ptr<const Confinement> confinement;
    Clock::time_point used;
  };
  struct PoolKey {
    Caller caller;
    std::string policy_sha256;
    Pool::Kind kind = Pool::Kind::kPython;
    auto operator<=>(const PoolKey&) const = default;
  };

  using ConfinementKey = std::pair<std::string, policy::Grants>;  // with the policy's hash

  std::shared_ptr<Pool> pool_for(const PoolKey& key, const PolicyPointer& policy);
  std::shared_ptr<Pool> new_pool(const PoolKey& key, const PolicyPointer& policy);
  std::shared_ptr<const Confinement> confinement_for(const PolicyPointer& policy, policy::Grants grants);
  void require_granted(const PolicyPointer& policy, const policy::Grants& grants);
  void maintain();
  void recheck_pool(const PoolKey& key, KeptPool& kept);
  void recompile(const ConfinementKey& key, const PolicyPointer& policy);

  Services& services_;
  std::size_t ready_cells_;
  PoolKey standing_pool_;  // is kept however long it is idle
  std::map<PoolKey, KeptPool> pools_;
  std::map<ConfinementKey, KeptConfinement> confinements_;
  Alarm maintenance_;
};

}  // namespace cordon::controller
