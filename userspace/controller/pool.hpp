#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "userspace/common/expected.hpp"
#include "userspace/controller/cell.hpp"
#include "userspace/controller/runtime.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {

class TemplateBuild;

// Owns a template, its spawner, and cells that are prepared ahead of need. No cell ever comes back.
class Pool final : Cell::Listener, public std::enable_shared_from_this<Pool> {
 public:
  // Gets a jailed cell.
  using Taker = std::function<void(Expected<std::unique_ptr<Cell>>)>;
  // A place in the queue for cells. Dropping it gives the place up.
  using Ticket = std::shared_ptr<Taker>;

  // What its cells are made from.
  struct Recipe {
    Caller caller;
    std::shared_ptr<const policy::Policy> policy;
    const Runtime* runtime = nullptr;
  };

  // Starts to find or build the template, and then at least one cell. `size` cells are kept ready.
  static std::shared_ptr<Pool> open(Services& services, Recipe recipe, std::size_t size);
  // The same pool, from a current template.
  std::shared_ptr<Pool> reopen() const { return open(services_, recipe_, size_); }
  ~Pool();

  // Calls the ticket's taker, perhaps before returning.
  void take(Ticket ticket);
  // Replaces the cells that were taken. Preparing one competes with a running action, so take() leaves it.
  void refill();
  // From the next refill on.
  void resize(std::size_t size) { size_ = size; }
  // Calls back once, when every cell is ready or the pool has failed.
  void when_settled(std::function<void(Expected<>)> settled);

  const Recipe& recipe() const { return recipe_; }
  std::size_t ready_cells() const;
  // A pool that could not make a cell is not used again.
  bool has_failed() const { return failure_.has_value(); }
  // Null until it is found or built, and for programs.
  const std::shared_ptr<const Template>& current_template() const { return template_; }

 private:
  using Cells = std::list<std::unique_ptr<Cell>>;

  Pool(Services& services, Recipe recipe, std::size_t size);

  void on_message(Cell& cell, vmm::CellMessage message) override;
  void on_lost(Cell& cell, const std::string& reason) override;
  bool use_cached_template();
  void build_template();
  void adopt_built_template(std::shared_ptr<const Template> built);
  void start_spawner();
  void spawn_up_to(std::size_t count);
  void serve_takers();
  void drop_failed(const Cell& cell, const std::string& reason);
  void fail(const std::string& reason);
  void attempt(const std::function<void()>& step);
  void report_if_settled();

  Services& services_;
  Recipe recipe_;
  std::size_t size_;
  std::shared_ptr<const Template> template_;
  bool template_is_unproven_ = false;  // it came from the disk, and no cell of it has been jailed yet
  std::unique_ptr<TemplateBuild> build_;
  std::shared_ptr<vmm::Spawner> spawner_;
  Cells cells_;  // oldest first
  std::deque<std::weak_ptr<Taker>> takers_;
  std::function<void(Expected<>)> settled_;
  std::optional<Error> failure_;
};

}  // namespace cordon::controller
