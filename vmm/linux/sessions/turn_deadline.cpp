#include "vmm/linux/sessions/turn_deadline.hpp"

#include <sched.h>
#include <signal.h>

#include "vmm/channel/session_messages.hpp"
#include "vmm/linux/cell.hpp"

namespace cordon::vmm {
namespace {

constexpr std::chrono::milliseconds kTimeForController{500};

}  // namespace

void TurnDeadline::begin(std::uint32_t action, Clock::time_point deadline) {
  interrupts_ = 0;
  due_ = deadline + kTimeForController;
  action_ = action;
  if (due_.load() < next_look_.load()) ::kill(1, SIGCHLD);
}

bool TurnDeadline::end() {
  action_ = 0;
  while (is_examined_) ::sched_yield();
  return interrupts_ > 0;
}

void TurnDeadline::postpone(std::uint32_t action) {
  is_examined_ = true;
  if (action_ == action) due_ = Clock::now() + kBetweenInterrupts + kTimeForController;
  is_examined_ = false;
}

TurnDeadline::Clock::time_point TurnDeadline::enforce() {
  // First, so that a turn that begins from here on either is seen or wakes this process.
  next_look_ = Clock::time_point::max();
  is_examined_ = true;
  if (const std::uint32_t action = action_) {
    if (Clock::now() >= due_.load()) {
      cell.usage->interrupts.interrupt({.action = action, .is_turn = true});
      if (++interrupts_ > kMostInterrupts) ::kill(kFirstGuestPid, SIGKILL);
      due_ = Clock::now() + kBetweenInterrupts;
    }
    next_look_ = due_.load();
  }
  is_examined_ = false;
  return next_look_;
}

}  // namespace cordon::vmm
