#include "userspace/controller/pools.hpp"

#include <algorithm>
#include <vector>

namespace cordon::controller {
namespace {

struct PoolBounds {
  std::size_t most;
  std::chrono::minutes idle_lifetime;
};

constexpr PoolBounds bounds_of(Pools::Owner owner) {
  using std::chrono::minutes;
  return owner == Pools::Owner::kProfile ? PoolBounds{32, minutes(10)} : PoolBounds{8, minutes(1)};
}

}  // namespace

Pools::Pools(Services& services, std::size_t ready_cells)
    : services_(services),
      ready_cells_(services.serves_many ? ready_cells : 0),
      maintenance_(services, [this] { maintain(); }) {}

std::shared_ptr<Pool> Pools::find_or_open(const Pool::Recipe& recipe, Owner owner) {
  const Key key(recipe);
  const auto found = pools_.find(key);
  if (found != pools_.end() && !found->second.pool->has_failed()) {
    found->second.used = Clock::now();
    found->second.pool->resize(ready_cells_);
    return found->second.pool;
  }
  if (found == pools_.end()) make_room_for(owner);
  // A request's own policy may never come again, so no cell waits for it until it has.
  const auto pool = Pool::open(services_, recipe, owner == Owner::kProfile ? ready_cells_ : 0);
  return (pools_[key] = {.pool = pool, .used = Clock::now(), .owner = owner}).pool;
}

// The user who has most pools gives up the one that has been idle longest, so that one user's churn costs the
// others nothing. An action that waits for a cell keeps its pool alive.
void Pools::make_room_for(Owner owner) {
  std::vector<decltype(pools_)::iterator> rivals;
  std::map<uid_t, int> held;
  for (auto entry = pools_.begin(); entry != pools_.end(); ++entry) {
    if (entry->second.owner != owner || entry->first == standing_) continue;
    rivals.push_back(entry);
    ++held[entry->first.caller.uid];
  }
  if (rivals.size() < bounds_of(owner).most) return;
  pools_.erase(*std::ranges::min_element(
      rivals, {}, [&](auto entry) { return std::pair(-held[entry->first.caller.uid], entry->second.used); }));
}

void Pools::reset(const std::shared_ptr<Pool>& standing, std::size_t ready_cells) {
  ready_cells_ = ready_cells;
  standing_ = Key(standing->recipe());
  pools_ = {{standing_, {.pool = standing, .used = Clock::now()}}};
}

std::size_t Pools::ready_cells() const {
  std::size_t count = 0;
  for (const auto& [key, kept] : pools_) count += kept.pool->ready_cells();
  return count;
}

void Pools::maintain() {
  std::erase_if(pools_, [&](const auto& entry) {
    return entry.first != standing_ &&
           Clock::now() - entry.second.used > bounds_of(entry.second.owner).idle_lifetime;
  });
  for (auto& [key, kept] : pools_) recheck(key, kept);
}

void Pools::recheck(const Key& key, Kept& kept) {
  if (kept.successor && (kept.successor->ready_cells() > 0 || kept.successor->has_failed()))
    kept.pool = std::exchange(kept.successor, nullptr);
  const std::shared_ptr<const Template> current = kept.pool->current_template();
  if (!current) return;
  if (current->is_old() && !kept.successor) kept.successor = kept.pool->reopen();

  services_.housekeeper.compute(
      [current] { return current->dependencies_changed(); },
      [this, key, current](auto&& changed) {
        const auto found = pools_.find(key);
        if (changed() && found != pools_.end() && found->second.pool->current_template() == current)
          found->second.pool = found->second.pool->reopen();
      });
}

}  // namespace cordon::controller
