#pragma once

#include <map>
#include <memory>

#include "userspace/controller/pool.hpp"

namespace cordon::controller {

// Owns a pool for each caller, policy and runtime in use, up to a bound, and keeps their templates fresh.
class Pools {
 public:
  // Whose policy a pool has. Requests can make up any number of their own, by carrying ceilings.
  enum class Owner { kProfile, kRequest };

  Pools(Services& services, std::size_t ready_cells);

  std::shared_ptr<Pool> find_or_open(const Pool::Recipe& recipe, Owner owner);
  // Keeps `standing` however long it is idle, and drops every other pool.
  void reset(const std::shared_ptr<Pool>& standing, std::size_t ready_cells);
  std::size_t ready_cells() const;

 private:
  struct Key {
    Key() = default;
    explicit Key(const Pool::Recipe& of)
        : caller(of.caller), sha256(of.policy->sha256()), runtime(of.runtime) {}
    auto operator<=>(const Key&) const = default;

    Caller caller;
    std::string sha256;
    const Runtime* runtime = nullptr;
  };
  struct Kept {
    std::shared_ptr<Pool> pool;
    std::shared_ptr<Pool> successor;  // takes over from an old template once it is ready
    Clock::time_point used;
    Owner owner = Owner::kProfile;
  };

  void make_room_for(Owner owner);
  void maintain();
  void recheck(const Key& key, Kept& kept);

  Services& services_;
  std::size_t ready_cells_;
  Key standing_;
  std::map<Key, Kept> pools_;
  Chore maintenance_;
};

}  // namespace cordon::controller
