#pragma once

#include <memory>

#include "userspace/controller/confinement_cache.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/pools.hpp"
#include "userspace/controller/profiles.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::controller {

// Turns requests into plans. It owns nothing: the plans share what the pools and the cache keep.
class Planner {
 public:
  using Done = std::function<void(Expected<Plan>)>;

  Planner(Services& services, Pools& pools, ConfinementCache& confinements)
      : services_(services), pools_(pools), confinements_(confinements) {}

  // `granted` is the profile's policy, for this caller and today. Calls back before it returns, unless the
  // request needs work that would hold up the loop.
  void plan(const Origin& origin, const ProfileSettings& profile,
            std::shared_ptr<const policy::Policy> granted, const ActionRequest& request, Done done);

 private:
  // A plan in the making. It outlives a request that is cancelled meanwhile.
  struct Draft {
    Origin origin;
    bool may_grant = false;  // naming a folder or program grants it
    bool in_session = false;
    const Runtime* runtime = nullptr;
    Pools::Owner owner = Pools::Owner::kProfile;
    std::optional<double> timeout;
    policy::Grants named;  // as the request spells them
    std::string cwd;
    std::optional<std::string> search_path;  // the request's own PATH
    Done done;
    policy::Grants grants;
    Plan plan;
  };
  using DraftPointer = std::shared_ptr<Draft>;

  static void resolve(Draft& draft);
  void check_grants(const DraftPointer& draft);
  void confine(const DraftPointer& draft);
  void confine_in_session(const DraftPointer& draft);
  template <typename Next>
  void with_confinement(const DraftPointer& draft, const policy::Grants& grants, Next next);

  Services& services_;
  Pools& pools_;
  ConfinementCache& confinements_;
};

}  // namespace cordon::controller
