// Clocks, sleeps and timers.
#include <sys/timerfd.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

// Some negative clock ids hold a descriptor number, which would be one of the host's.
Result<clockid_t> plain_clock(clockid_t clock) {
  constexpr int kKindMask = 7, kDescriptorKind = 3;
  if (clock < 0 && (clock & kKindMask) == kDescriptorKind) return Errno{EINVAL};
  return clock;
}

template <long Number>
Outcome ask_clock(Thread&, clockid_t clock, GuestPtr<timespec> answer) {
  return host_call(Number, TRY(plain_clock(clock)), answer.for_kernel());
}

Outcome sys_clock_nanosleep(Thread&, clockid_t clock, int flags, GuestPtr<timespec> time,
                            GuestPtr<timespec> left) {
  return blocking_host_call(SYS_clock_nanosleep, TRY(plain_clock(clock)), flags, time.for_kernel(),
                            left.for_kernel());
}

Outcome sys_timer_create(Thread& thread, clockid_t clock, GuestPtr<sigevent> event, GuestPtr<int> id) {
  TRY(cell.shares->quota.admit_queued_signal());
  int timer = 0;
  TRY(host_call(SYS_timer_create, TRY(plain_clock(clock)), event.for_kernel(), &timer));
  if (!id.write(timer)) {
    host_call(SYS_timer_delete, timer).ignore_error();
    return Errno{EFAULT};
  }
  const ProcessLock lock;
  thread.process().timers.insert(timer);
  return 0;
}

// The cell has timers too.
template <long Number, Argument... Kinds>
Outcome on_own_timer(Thread& thread, const Arguments& arguments) {
  const ProcessLock lock;
  const auto timer = static_cast<int>(arguments[0]);
  if (!thread.process().timers.contains(timer)) return Errno{EINVAL};
  const long result = TRY(forward<Number, kValue, Kinds...>(thread, arguments));
  if (Number == SYS_timer_delete) thread.process().timers.erase(timer);
  return result;
}

Outcome sys_timerfd_create(Thread& thread, clockid_t clock, int flags) {
  return thread.adopt(host_call(SYS_timerfd_create, clock, flags), flags & TFD_CLOEXEC);
}

constexpr Syscall kTimeCalls[] = {
    CALL(clock_gettime, ask_clock<SYS_clock_gettime>, kForwarded,
         "The vDSO reads the real-time and monotonic clocks"),
    CALL(clock_getres, ask_clock<SYS_clock_getres>, kForwarded),
    DECLINED(clock_settime, EPERM),
    FORWARDED(gettimeofday, kStruct, kStruct),
    FORWARDED(time, kStruct),
    FORWARDED(times, kStruct),
    CHECKED(clock_nanosleep),
    FORWARDED(nanosleep, kStruct, kStruct),
    FORWARDED(alarm, kValue),
    FORWARDED(getitimer, kValue, kStruct),
    FORWARDED(setitimer, kValue, kStruct, kStruct),
    CHECKED(timer_create),
    {SYS_timer_settime, "timer_settime", on_own_timer<SYS_timer_settime, kValue, kStruct, kStruct>},
    {SYS_timer_gettime, "timer_gettime", on_own_timer<SYS_timer_gettime, kStruct>},
    {SYS_timer_getoverrun, "timer_getoverrun", on_own_timer<SYS_timer_getoverrun>},
    {SYS_timer_delete, "timer_delete", on_own_timer<SYS_timer_delete>},
    CHECKED(timerfd_create),
    FORWARDED(timerfd_settime, kDescriptor, kValue, kStruct, kStruct),
    FORWARDED(timerfd_gettime, kDescriptor, kStruct),
};

}  // namespace

std::span<const Syscall> time_calls() { return kTimeCalls; }

}  // namespace cordon::vmm
