#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "userspace/common/loop.hpp"
#include "userspace/controller/confinement.hpp"
#include "userspace/controller/journal_reader.hpp"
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

  // Which action of a session this is, and how that session's cell is bound.
  struct Share {
    std::uint32_t action = 0;
    Enforcement::Binding binding;
    std::shared_ptr<JournalReader> journal;
  };

  // Throws Error if the spawner is gone.
  Cell(IoContext& io, std::shared_ptr<vmm::Spawner> spawner, std::uint64_t disk_limit, Listener& listener);
  virtual ~Cell();

  void hand_to(Listener& listener);
  bool is_jailed() const { return static_cast<bool>(jail_.init); }
  bool is_ready() const { return ready_; }
  // Its pipes never block.
  vmm::Jailed& jail() { return jail_; }
  int channel() const { return channel_.fd(); }
  // Null for a SessionCell, and until the cell is jailed.
  const std::shared_ptr<JournalReader>& journal() const { return journal_; }
  // Empty unless it is a SessionCell.
  virtual std::optional<Share> share() const { return {}; }

  // The cell confines itself, but runs nothing until it is released. Both throw Error.
  virtual void start(vmm::Start start) { channel_.send(std::move(start)); }
  virtual void release(const vmm::CellLimits& limits) { channel_.release(limits); }
  virtual std::optional<vmm::CellVerdict> verdict(const std::optional<vmm::Exited>& exit) {
    return channel_.verdict(exit);
  }
  // Delivers no more messages.
  void stop_listening() { listener_ = nullptr; }
  // Kills every process of a jailed cell. Once all are gone, delivers the messages that they left, then calls
  // `gone`.
  virtual void kill(std::function<void()> gone);
  // For a cell whose job has ended: calls back once nothing is left of it.
  virtual void destroy(std::function<void()> gone) { kill(std::move(gone)); }
  // Delivers the messages that wait.
  void catch_up();

 protected:
  // For a channel into a cell that another object owns.
  Cell(IoContext& io, Fd channel, vmm::Jailed pipes);

  // Sees each message before the listener does.
  virtual void note(const vmm::CellMessage&) {}
  // The channel closed, or carried something malformed.
  virtual void lose(const std::string& reason) { std::exchange(listener_, nullptr)->on_lost(*this, reason); }
  bool is_closed() const { return channel_.closed(); }
  // In a later turn of the loop, if the cell still exists.
  void later(std::function<void()> work);

 private:
  enum class Received { kMessage, kNothing };

  void receive(std::size_t most);
  Received receive_one();
  void accept_jail(vmm::Jailed& jailed);
  void signal_init() const;

  IoContext& io_;
  std::shared_ptr<vmm::Spawner> spawner_;  // a cell dies with its spawner
  vmm::CellChannel channel_;
  Listener* listener_ = nullptr;
  vmm::Jailed jail_;
  std::shared_ptr<JournalReader> journal_;
  bool ready_ = false;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::optional<Watch> messages_;
  std::optional<Watch> end_;
};

}  // namespace cordon::controller
