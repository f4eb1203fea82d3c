/* The guest's vDSO: it reads the clock without leaving the VM. */
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

#include "vmm/guest/abi.h"

extern const volatile struct cordon_clock host_clock __attribute__((visibility("hidden")));

enum { NANOSECONDS = 1000000000 };

int __vdso_clock_gettime(clockid_t id, struct timespec* now) {
  const clockid_t precise = id == CLOCK_REALTIME_COARSE    ? CLOCK_REALTIME
                            : id == CLOCK_MONOTONIC_COARSE ? CLOCK_MONOTONIC
                                                           : id;
  if (precise == CLOCK_REALTIME || precise == CLOCK_MONOTONIC) {
    const uint64_t sequence = host_clock.sequence;
    __builtin_ia32_lfence();
    const uint64_t elapsed = __builtin_ia32_rdtsc() - host_clock.ticks;
    const uint64_t value = host_clock.nanoseconds[precise] + (elapsed * host_clock.scale >> 32);
    if (elapsed < host_clock.valid_ticks && sequence % 2 == 0 && sequence == host_clock.sequence) {
      now->tv_sec = (time_t)(value / NANOSECONDS);
      now->tv_nsec = (long)(value % NANOSECONDS);
      return 0;
    }
  }
  /* The exit also renews the reading. */
  return (int)cordon_syscall(SYS_clock_gettime, precise, (long)now, 0, 0);
}

int __vdso_gettimeofday(struct timeval* now, struct timezone* zone) {
  if (!now || zone) return (int)cordon_syscall(SYS_gettimeofday, (long)now, (long)zone, 0, 0);
  struct timespec precise = {0};
  __vdso_clock_gettime(CLOCK_REALTIME, &precise);
  now->tv_sec = precise.tv_sec;
  now->tv_usec = precise.tv_nsec / 1000;
  return 0;
}

time_t __vdso_time(time_t* seconds) {
  struct timespec now = {0};
  __vdso_clock_gettime(CLOCK_REALTIME, &now);
  if (seconds) *seconds = now.tv_sec;
  return now.tv_sec;
}
