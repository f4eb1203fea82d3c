#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "userspace/controller/settings.hpp"

namespace cordon::controller {

// Decides which action runs next, so that one caller's backlog neither delays nor crowds out the others'.
class Admission {
 public:
  explicit Admission(Capacity capacity) : capacity_(capacity) {}

  void set_capacity(Capacity capacity) { capacity_ = capacity; }
  void enqueue(const std::string& caller, const std::string& action);
  // Takes a waiting action that may now run: the oldest of the caller that has fewest running.
  std::optional<std::string> next();
  // While more wait than the queue holds, takes the newest action of the caller that has most waiting.
  std::optional<std::string> overflow();
  // For an action that has ended, whether it was waiting or running. Not for one that overflow() took.
  void remove(const std::string& caller, const std::string& action);

  std::size_t running() const { return running_; }
  std::size_t waiting() const { return waiting_; }

 private:
  struct Entry {
    std::string action;
    std::uint64_t arrival;
  };
  struct Share {
    std::list<Entry> waiting;
    std::size_t running = 0;
    std::uint64_t last_turn = 0;
  };
  using Shares = std::map<std::string, Share>;

  void forget_if_idle(Shares::iterator share);

  Capacity capacity_;
  Shares shares_;
  std::size_t running_ = 0;
  std::size_t waiting_ = 0;
  std::uint64_t clock_ = 0;
};

}  // namespace cordon::controller
