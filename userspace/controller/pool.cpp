#include "userspace/controller/pool.hpp"

#include <algorithm>

#include "userspace/controller/template_build.hpp"

namespace cordon::controller {
namespace {

// More cells in preparation at once only slow each other down.
constexpr std::size_t kMostCellsForTakers = 16;

}  // namespace

Pool::Pool(Services& services, Recipe recipe, std::size_t size)
    : services_(services), recipe_(std::move(recipe)), size_(size) {}

Pool::~Pool() = default;

std::shared_ptr<Pool> Pool::open(Services& services, Recipe recipe, std::size_t size) {
  std::shared_ptr<Pool> pool(new Pool(services, std::move(recipe), size));
  pool->attempt([&] {
    if (!pool->recipe_.runtime->warm_up) return pool->start_spawner();
    if (!pool->use_cached_template()) pool->build_template();
  });
  return pool;
}

bool Pool::use_cached_template() {
  std::optional<Template> found = services_.templates.find(template_key(recipe_));
  if (!found) return false;
  template_ = std::make_shared<Template>(std::move(*found));
  template_is_unproven_ = true;
  // The template is usually current, so its first cell gets ready during the check.
  start_spawner();
  return !template_->dependencies_changed();
}

void Pool::build_template() {
  cells_.clear();
  spawner_.reset();
  template_.reset();
  template_is_unproven_ = false;
  build_ = std::make_unique<TemplateBuild>(services_, recipe_, [this](auto built) {
    const auto self = shared_from_this();
    build_.reset();
    attempt([&] { adopt_built_template(built.value()); });
  });
}

void Pool::adopt_built_template(std::shared_ptr<const Template> built) {
  template_ = std::move(built);
  start_spawner();
  const auto store = [&cache = services_.templates, key = template_key(recipe_), built = template_] {
    cache.store(key, *built);
  };
  // A controller of one action exits without waiting for its worker.
  if (!services_.serves_many) return store();
  services_.housekeeper.run(store);
}

void Pool::start_spawner() {
  spawner_ =
      services_.start_spawner(recipe_.caller, template_ ? template_->file.get() : -1, services_.serves_many);
  spawn_up_to(1);
  refill();
}

void Pool::refill() {
  if (spawner_) attempt([this] { spawn_up_to(size_ + std::min(takers_.size(), kMostCellsForTakers)); });
}

void Pool::spawn_up_to(std::size_t count) {
  Listener& listener = *this;
  while (cells_.size() < count)
    cells_.push_back(std::make_unique<Cell>(services_.io, spawner_, recipe_.policy->limits().disk, listener));
}

void Pool::take(Ticket ticket) {
  if (failure_) return (*ticket)(*failure_);
  takers_.push_back(ticket);
  serve_takers();
}

void Pool::serve_takers() {
  while (!takers_.empty()) {
    const Ticket ticket = takers_.front().lock();
    if (!ticket) {
      takers_.pop_front();
      continue;
    }
    auto best = std::ranges::find_if(cells_, &Cell::is_ready);
    if (best == cells_.end()) best = std::ranges::find_if(cells_, &Cell::is_jailed);
    if (best == cells_.end()) return refill();
    std::unique_ptr<Cell> cell = std::move(*best);
    cells_.erase(best);
    takers_.pop_front();
    (*ticket)(std::move(cell));
  }
}

void Pool::on_message(Cell& cell, vmm::CellMessage message) {
  const auto self = shared_from_this();
  if (const auto* failed = std::get_if<vmm::Failed>(&message)) return drop_failed(cell, failed->reason);
  template_is_unproven_ = false;
  serve_takers();
  report_if_settled();
}

void Pool::on_lost(Cell& cell, const std::string& reason) {
  const auto self = shared_from_this();
  drop_failed(cell, reason);
}

void Pool::drop_failed(const Cell& cell, const std::string& reason) {
  if (template_is_unproven_) return attempt([this] { build_template(); });
  if (!cell.is_ready()) return fail(reason);
  // Something killed a parked cell, which says nothing about the next one.
  std::erase_if(cells_, [&](const std::unique_ptr<Cell>& held) { return held.get() == &cell; });
  refill();
}

void Pool::attempt(const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

void Pool::fail(const std::string& reason) {
  failure_.emplace(reason);
  cells_.clear();
  spawner_.reset();
  for (const std::weak_ptr<Taker>& taker : std::exchange(takers_, {}))
    if (const Ticket ticket = taker.lock()) (*ticket)(*failure_);
  report_if_settled();
}

void Pool::when_settled(std::function<void(Expected<>)> settled) {
  settled_ = std::move(settled);
  report_if_settled();
}

void Pool::report_if_settled() {
  const bool full = spawner_ && std::ranges::all_of(cells_, &Cell::is_ready);
  if (!settled_ || !(full || failure_)) return;
  defer(services_.io, std::bind_front(std::exchange(settled_, {}), failure_ ? *failure_ : Expected<>()));
}

std::size_t Pool::ready_cells() const { return std::ranges::count_if(cells_, &Cell::is_ready); }

}  // namespace cordon::controller
