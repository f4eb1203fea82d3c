// Holds a turn to its timeout if the controller, which may be stopped, does not interrupt it.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace cordon::vmm {

// In memory that the interpreter shares with process 1.
class TurnDeadline {
 public:
  using Clock = std::chrono::steady_clock;

  // For the interpreter. A run of turns wakes process 1 once for each timeout's length.
  void begin(std::uint32_t action, Clock::time_point deadline);
  // Whether the turn was interrupted for being overdue. No such interrupt comes afterwards.
  bool end();

  // For process 1. It leaves the next interrupt to a controller that has sent one.
  void postpone(std::uint32_t action);
  // Interrupts an overdue turn, and in the end kills the interpreter. Returns when to call again.
  Clock::time_point enforce();

 private:
  std::atomic<std::uint32_t> action_;  // 0 between turns
  std::atomic<Clock::time_point> due_;
  std::atomic<Clock::time_point> next_look_;
  std::atomic<int> interrupts_;
  std::atomic<bool> is_examined_;  // by process 1, and so the turn may not end
};

}  // namespace cordon::vmm
