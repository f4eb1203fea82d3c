#include "userspace/controller/pools.hpp"

#include "userspace/controller/confinement_cache.hpp"

namespace cordon::controller {
namespace {

constexpr std::chrono::minutes kIdlePoolLifetime{10};

}  // namespace

Pools::Pools(Services& services, std::size_t ready_cells)
    : services_(services),
      ready_cells_(services.serves_many ? ready_cells : 0),
      maintenance_(services, [this] { maintain(); }) {}

std::shared_ptr<Pool> Pools::find_or_open(const Pool::Recipe& recipe) {
  const Key key(recipe);
  auto kept = pools_.find(key);
  if (kept == pools_.end()) make_room(pools_);
  if (kept == pools_.end() || kept->second.pool->has_failed())
    kept = pools_.insert_or_assign(key, Kept{Pool::open(services_, recipe, ready_cells_)}).first;
  kept->second.used = Clock::now();
  return kept->second.pool;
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
    return entry.first != standing_ && Clock::now() - entry.second.used > kIdlePoolLifetime;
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
