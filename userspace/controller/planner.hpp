#pragma once

#include <map>
#include <memory>

#include "userspace/controller/confinement_cache.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/profiles.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::controller {

// Turns requests into plans, and keeps the pools that they share fresh.
class Planner {
 public:
  // Gets the plan, or nothing and the cause.
  using Done = std::function<void(std::optional<Plan>, const std::string& failure)>;

  Planner(Services& services, std::size_t ready_cells);

  // Calls back before it returns, unless the request needs work that would hold up the loop.
  void plan(const Origin& origin, const Profile& profile, const ActionRequest& request, Done done);
  // Keeps `standing` for the controller's own user, and drops every other pool and compiled policy.
  void reset(const std::shared_ptr<Pool>& standing, std::size_t ready_cells);
  std::size_t ready_cells() const;

 private:
  using PolicyPointer = std::shared_ptr<const policy::Policy>;
  // A plan in the making. It outlives a request that is cancelled meanwhile.
  struct Draft {
    Origin origin;
    bool may_grant = false;  // naming a folder or program grants it
    bool is_program = false;
    std::optional<double> timeout;
    policy::Grants named;  // as the request spells them
    Done done;
    policy::Grants grants;
    Plan plan;
  };
  using DraftPointer = std::shared_ptr<Draft>;
  struct KeptPool {
    std::shared_ptr<Pool> pool;
    std::shared_ptr<Pool> successor;  // takes over from an old template once it is ready
    Clock::time_point used;
  };
  struct PoolKey {
    Caller caller;
    std::string policy_sha256;
    Pool::Kind kind = Pool::Kind::kPython;
    auto operator<=>(const PoolKey&) const = default;
  };

  static void resolve(Draft& draft);
  void check_grants(const DraftPointer& draft);
  void confine(const DraftPointer& draft);
  template <typename Next>
  void with_confinement(const DraftPointer& draft, const policy::Grants& grants, Next next);
  std::shared_ptr<Pool> pool_for(const PoolKey& key, const PolicyPointer& policy);
  std::shared_ptr<Pool> new_pool(const PoolKey& key, const PolicyPointer& policy);
  void maintain();
  void recheck_pool(const PoolKey& key, KeptPool& kept);

  Services& services_;
  std::size_t ready_cells_;
  PoolKey standing_pool_;  // is kept however long it is idle
  std::map<PoolKey, KeptPool> pools_;
  ConfinementCache confinements_;
  Alarm maintenance_;
};

}  // namespace cordon::controller
