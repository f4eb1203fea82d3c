#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "userspace/common/loop.hpp"
#include "vmm/host/spawner.hpp"

namespace cordon::controller {

// Owns the channel to one cell, and the descriptors of its jail. Destroying it kills the cell.
class Cell {
 public:
  // A listener may hand the cell on, or destroy it, from inside either call.
  class Listener {
   public:
    // Jailed arrives empty: jail() has its content.
    virtual void on_message(Cell& cell, vmm::CellMessage message) = 0;
    // The channel closed, or carried something malformed. Nothing follows.
    virtual void on_lost(Cell& cell, const std::string& reason) = 0;

   protected:
    ~Listener() = default;
  };

  // Throws Error if the spawner is gone.
  Cell(IoContext& io, std::shared_ptr<vmm::Spawner> spawner, std::uint64_t disk_limit, Listener& listener);
  ~Cell();

  void hand_to(Listener& listener) { listener_ = &listener; }
  bool is_jailed() const { return static_cast<bool>(jail_.init); }
  bool is_ready() const { return ready_; }
  // Its pipes never block.
  vmm::Jailed& jail() { return jail_; }

  // The cell confines itself, but runs nothing until it is released. Both throw Error.
  void start(vmm::Start start) { channel_.send(std::move(start)); }
  void release(const vmm::CellLimits& limits) { channel_.release(limits); }
  std::optional<vmm::CellVerdict> verdict(const std::optional<vmm::Exited>& exit) {
    return channel_.verdict(exit);
  }
  // Delivers no more messages.
  void stop_listening() { listener_ = nullptr; }
  // Kills every process of a jailed cell. Once all are gone, delivers the messages that they left, then calls
  // `gone`.
  void kill(std::function<void()> gone);

 private:
  enum class Received { kMessage, kNothing };

  void receive(std::size_t most);
  Received receive_one();
  void accept_jail(vmm::Jailed& jailed);
  void signal_init() const;

  IoContext& io_;
  std::shared_ptr<vmm::Spawner> spawner_;  // a cell dies with its spawner
  vmm::CellChannel channel_;
  Listener* listener_;
  vmm::Jailed jail_;
  bool ready_ = false;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::optional<Watch> messages_;
  std::optional<Watch> end_;
};

}  // namespace cordon::controller
