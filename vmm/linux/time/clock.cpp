#include "vmm/linux/time/clock.hpp"

#include <time.h>

#include <algorithm>

namespace cordon::vmm {
namespace {

constexpr std::uint64_t kValidMilliseconds = 10;
// The guest counts one part in a thousand slow, which is more than NTP can slew the host.
constexpr std::uint64_t kSlowNanosecondsPerMillisecond = 999'000;
// A clock that is further back than this has been set back.
constexpr std::uint64_t kLargestJitter = 1'000'000;

std::uint64_t nanoseconds_of(clockid_t id) {
  timespec now{};
  ::clock_gettime(id, &now);
  return now.tv_sec * 1'000'000'000ULL + now.tv_nsec;
}

}  // namespace

void GuestClock::refresh(GuestAddress system_area, std::uint32_t counter_khz) {
  if (counter_khz == 0 || busy_.test_and_set(std::memory_order_acquire)) return;
  const GuestAddress address = system_area + CORDON_CLOCK;
  cordon_clock next{.sequence = reading_.sequence + 1,
                    .valid_ticks = counter_khz * kValidMilliseconds,
                    .scale = (kSlowNanosecondsPerMillisecond << 32) / counter_khz};
  GuestMemory::write(address, &next.sequence, sizeof next.sequence);

  // A reading that was held up halfway would be stale.
  std::uint64_t began = 0;
  do {
    began = __builtin_ia32_rdtsc();
    for (const clockid_t id : {CLOCK_REALTIME, CLOCK_MONOTONIC}) next.nanoseconds[id] = nanoseconds_of(id);
    __builtin_ia32_lfence();
    next.ticks = __builtin_ia32_rdtsc();
  } while (next.ticks - began > counter_khz / 10);

  const std::uint64_t elapsed = std::min(next.ticks - reading_.ticks, reading_.valid_ticks);
  for (const clockid_t id : {CLOCK_REALTIME, CLOCK_MONOTONIC}) {
    const std::uint64_t latest_seen = reading_.nanoseconds[id] + (elapsed * reading_.scale >> 32);
    if (latest_seen - next.nanoseconds[id] < kLargestJitter) next.nanoseconds[id] = latest_seen;
  }
  GuestMemory::write(address, &next, sizeof next);
  ++next.sequence;
  GuestMemory::write(address, &next.sequence, sizeof next.sequence);
  reading_ = next;
  busy_.clear(std::memory_order_release);
}

}  // namespace cordon::vmm
