#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace cordon::vmm {

// Slows or pauses a cell's threads. SIGSTOP would need no help from the cell, but a guest could see it and
// undo it.
class Throttle {
 public:
  using Clock = std::chrono::steady_clock;

  // The supervisor's side.
  void cap(std::uint32_t milli_cpus) { milli_cpus_ = milli_cpus; }
  void pause() { paused_ = 1; }
  void resume();
  // From `time` on, threads wait for the next call. So a supervisor that is kept from running, on a busy
  // host, holds the cell up and lets no limit lapse.
  void allow_until(Clock::time_point time);
  // True once no thread has entered the guest between two calls. The next that does writes to `waker`.
  bool fall_asleep(int waker);
  bool is_asleep() const { return activity_ == kAsleep; }

  // A thread calls this before each entry to the guest, which its tick makes at least every 10 ms of running.
  void wait_for_turn() {
    if (activity_.load(std::memory_order_relaxed) != kBusy) wake();
    if (paused_.load(std::memory_order_relaxed) || milli_cpus_.load(std::memory_order_relaxed)) wait();
    if (is_overdue()) await_supervisor();
  }

 private:
  enum Activity : std::uint32_t { kBusy, kQuiet, kAsleep };

  void wake();
  void wait();
  bool is_overdue() const {
    const Clock::time_point until = allowed_until_;
    return until != Clock::time_point() && Clock::now() > until;
  }
  void await_supervisor();
  void pay_for_processor_time(std::uint32_t milli_cpus);

  std::atomic<std::uint32_t> paused_;
  std::atomic<Clock::time_point> allowed_until_;  // zero for ever
  std::atomic<std::uint32_t> supervisor_awaited_;
  std::atomic<Activity> activity_;
  std::atomic<int> waker_;                 // one of Cell::held
  std::atomic<std::uint32_t> milli_cpus_;  // 0 for no cap
  // On the monotonic clock: when the cap will have earned all the processor time used so far.
  std::atomic<std::chrono::nanoseconds> paid_until_;
};

}  // namespace cordon::vmm
