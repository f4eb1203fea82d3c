#include "vmm/linux/processes/throttle.hpp"

#include <linux/futex.h>

#include <algorithm>
#include <climits>

#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

void Throttle::resume() {
  if (paused_.exchange(0)) host_call(SYS_futex, &paused_, FUTEX_WAKE, INT_MAX).ignore_error();
}

void Throttle::allow_until(Clock::time_point time) {
  allowed_until_ = time;
  if (supervisor_awaited_.exchange(0))
    host_call(SYS_futex, &supervisor_awaited_, FUTEX_WAKE, INT_MAX).ignore_error();
}

void Throttle::await_supervisor() {
  for (supervisor_awaited_ = 1; is_overdue(); supervisor_awaited_ = 1) {
    // It may have taken a thread that was sleeping off its cap for an idle cell.
    wake();
    host_call(SYS_futex, &supervisor_awaited_, FUTEX_WAIT, 1, nullptr).ignore_error();
  }
}

bool Throttle::fall_asleep(int waker) {
  waker_ = waker;
  Activity seen = kQuiet;
  if (activity_.compare_exchange_strong(seen, kAsleep) || seen == kAsleep) return true;
  activity_ = kQuiet;
  return false;
}

void Throttle::wake() {
  // A short action need not wait for the supervisor to wake.
  constexpr std::chrono::milliseconds kHeadStart{5};
  if (activity_.exchange(kBusy) != kAsleep) return;
  if (is_overdue()) allow_until(Clock::now() + kHeadStart);
  // A full pipe wakes the supervisor as well.
  host_call(SYS_write, waker_.load(), "!", 1).ignore_error();
}

void Throttle::wait() {
  if (const std::uint32_t milli_cpus = milli_cpus_) pay_for_processor_time(milli_cpus);
  while (paused_) host_call(SYS_futex, &paused_, FUTEX_WAIT, 1, nullptr).ignore_error();
}

void Throttle::pay_for_processor_time(std::uint32_t milli_cpus) {
  using std::chrono::nanoseconds;
  // As much as a cgroup's default period lets an action save up.
  constexpr std::chrono::milliseconds kCredit{100};
  constexpr nanoseconds kSmallestPayment = std::chrono::microseconds(200);
  static thread_local pid_t payer = 0;
  static thread_local nanoseconds paid{};

  // The child of a fork inherits these, but its clock starts again.
  const Thread* thread = Thread::current();
  if (const pid_t id = thread ? thread->id() : ::gettid(); std::exchange(payer, id) != id) paid = {};
  timespec clock{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &clock);
  const nanoseconds owed = std::chrono::seconds(clock.tv_sec) + nanoseconds(clock.tv_nsec) - paid;
  if (owed < kSmallestPayment) return;
  paid += owed;

  const nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  nanoseconds before = paid_until_, until{};
  do {
    until = std::max(before, now - kCredit) + owed * 1000 / milli_cpus;
  } while (!paid_until_.compare_exchange_weak(before, until));
  if (until <= now) return;
  const timespec wake{until.count() / std::nano::den, until.count() % std::nano::den};
  while (host_call(SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, nullptr).error() == EINTR) {
  }
}

}  // namespace cordon::vmm
