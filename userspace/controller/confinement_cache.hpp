#pragma once

#include <map>
#include <memory>

#include "userspace/common/expected.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {

// Compiles a policy with a request's grants, and keeps the tables for later requests while they stay true.
class ConfinementCache {
 public:
  using Done = std::function<void(Expected<std::shared_ptr<const Confinement>>)>;

  explicit ConfinementCache(Services& services)
      : services_(services), maintenance_(services, [this] { maintain(); }) {}

  // Null if it has yet to be compiled.
  std::shared_ptr<const Confinement> find(const policy::Policy& policy, const policy::Grants& grants);
  // Calls back, perhaps before returning.
  void compile(const std::shared_ptr<const policy::Policy>& policy, const policy::Grants& grants,
               Worker& worker, Done done);
  // Drops all, and compiles `standing`, which is then kept however long it is idle.
  void reset(const std::shared_ptr<const policy::Policy>& standing);

 private:
  using Key = std::pair<std::string, policy::Grants>;  // the policy's hash, and grants with no protected path
  struct Kept {
    std::shared_ptr<const Confinement> confinement;
    Clock::duration compile_time{};
    Clock::time_point used;
  };

  bool compiles_quickly(const policy::Policy& policy) const;
  policy::Grants protecting(policy::Grants grants) const;
  void maintain();
  void recheck(const Key& key, const std::shared_ptr<const policy::Compiled>& compiled);

  Services& services_;
  std::map<Key, Kept> kept_;
  std::map<std::pair<Worker*, Key>, std::shared_ptr<std::vector<Done>>> compiling_;
  Key standing_;
  Chore maintenance_;
};

}  // namespace cordon::controller
