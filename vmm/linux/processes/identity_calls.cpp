// Who and where the guest is, and what it may use.
#include <linux/capability.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/system_reports.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

Outcome sys_uname(Thread&, GuestPtr<utsname> names) {
  utsname host{}, guest{"Linux", "cordon", "", "#1 Cordon", "x86_64", "(none)"};
  TRY(host_call(SYS_uname, &host));
  std::ranges::copy(host.release, guest.release);
  return names.write(guest);
}

Outcome sys_sysinfo(Thread&, GuestPtr<struct sysinfo> information) {
  timespec since_boot{};
  ::clock_gettime(CLOCK_BOOTTIME, &since_boot);
  struct sysinfo answer {};
  answer.uptime = since_boot.tv_sec;
  answer.totalram = cell.start.memory_limit;
  answer.freeram = free_memory();
  answer.procs = answer.mem_unit = 1;
  return information.write(answer);
}

Outcome sys_prlimit64(Thread& thread, pid_t pid, unsigned resource, GuestPtr<rlimit> wanted,
                      GuestPtr<rlimit> previous) {
  const std::optional<rlimit> next = wanted ? std::optional(TRY(wanted.read())) : std::nullopt;
  if (resource >= RLIM_NLIMITS || (next && next->rlim_cur > next->rlim_max)) return Errno{EINVAL};
  if (pid != 0 && pid != ::getpid()) return Errno{pid > 0 && host_call(SYS_kill, pid, 0) ? EPERM : ESRCH};
  if (resource == RLIMIT_CPU || resource == RLIMIT_FSIZE) {
    return host_call(SYS_prlimit64, 0, resource, next ? &*next : nullptr, previous.for_kernel());
  }
  const ProcessLock lock;
  const rlimit old = thread.process().limits[resource];
  const bool enforced = resource == RLIMIT_NOFILE || resource == RLIMIT_AS;
  if (next && next->rlim_max > old.rlim_max) return Errno{EPERM};
  if (next && !enforced && next->rlim_cur != old.rlim_cur) return unsupported(EPERM, "setrlimit", resource);
  if (next) thread.process().limits[resource] = *next;
  return previous.write_unless_null(old);
}

Outcome sys_getrlimit(Thread& thread, unsigned resource, GuestPtr<rlimit> limit) {
  return limit ? sys_prlimit64(thread, 0, resource, {}, limit) : Errno{EFAULT};
}

Outcome sys_setrlimit(Thread& thread, unsigned resource, GuestPtr<rlimit> limit) {
  return limit ? sys_prlimit64(thread, 0, resource, limit, {}) : Errno{EFAULT};
}

// With no capability, the only identity that a process can take is the one that it has.
template <auto Current, int Count>
Outcome keep_identity(Thread&, unsigned first, unsigned second, unsigned third) {
  const unsigned wanted[] = {first, second, third};
  const auto unchanged = [](unsigned id) { return id == Current() || (Count > 1 && id == ~0U); };
  return std::all_of(wanted, wanted + Count, unchanged) ? Outcome(0) : Errno{EPERM};
}

constexpr auto sys_setuid = keep_identity<::getuid, 1>, sys_setgid = keep_identity<::getgid, 1>;
constexpr auto sys_setreuid = keep_identity<::getuid, 2>, sys_setregid = keep_identity<::getgid, 2>;
constexpr auto sys_setresuid = keep_identity<::getuid, 3>, sys_setresgid = keep_identity<::getgid, 3>;

using CapabilityHeader = __user_cap_header_struct;
using Capabilities = __user_cap_data_struct;

// How many words of capabilities the caller's version has. Like Linux, it tells an unknown one the newest.
Result<std::size_t> capability_words(GuestPtr<CapabilityHeader> header) {
  const std::uint32_t version = TRY(header.as<std::uint32_t>().read());
  if (version == _LINUX_CAPABILITY_VERSION_1) return 1;
  if (version == _LINUX_CAPABILITY_VERSION_2 || version == _LINUX_CAPABILITY_VERSION_3) return 2;
  TRY(header.as<std::uint32_t>().write(_LINUX_CAPABILITY_VERSION_3));
  return Errno{EINVAL};
}

Outcome sys_capget(Thread&, GuestPtr<CapabilityHeader> header, GuestPtr<Capabilities> sets) {
  const Result<std::size_t> words = capability_words(header);
  if (!sets) return words.error() == EFAULT ? Errno{EFAULT} : Outcome(0);
  const Capabilities none[2] = {};
  const std::size_t count = TRY(words);
  const pid_t pid = TRY(header.read()).pid;
  if (pid < 0) return Errno{EINVAL};
  if (pid > 0) TRY(host_call(SYS_kill, pid, 0));
  return sets.write(none, count);
}

Outcome sys_capset(Thread& thread, GuestPtr<CapabilityHeader> header, GuestPtr<Capabilities> sets) {
  const std::size_t count = TRY(capability_words(header));
  const pid_t pid = TRY(header.read()).pid;
  if (pid != 0 && pid != thread.id()) return Errno{EPERM};
  for (const Capabilities& set : TRY(sets.read(count))) {
    if (set.effective || set.permitted || set.inheritable) return Errno{EPERM};
  }
  return 0;
}

constexpr Syscall kSystemCalls[] = {
    FORWARDED(getuid),
    FORWARDED(geteuid),
    FORWARDED(getgid),
    FORWARDED(getegid),
    FORWARDED(getresuid, kStruct, kStruct, kStruct),
    FORWARDED(getresgid, kStruct, kStruct, kStruct),
    FORWARDED(getgroups, kValue, kStruct),
    EMULATED(setuid, "Only to the present user"),
    EMULATED(setreuid),
    EMULATED(setresuid),
    EMULATED(setgid, "Only to the present group"),
    EMULATED(setregid),
    EMULATED(setresgid),
    DECLINED(setgroups, EPERM),
    EMULATED(capget),
    EMULATED(capset, "Only to none"),
    DECLINED(landlock_create_ruleset, ENOSYS),
    CHECKED(uname, "The host name is `cordon`"),
    EMULATED(sysinfo, "Shows the memory limit"),
    CHECKED(prlimit64, "The caller's own. CPU time, file size, open files and address space can be changed"),
    EMULATED(getrlimit),
    EMULATED(setrlimit),
    FORWARDED(getrusage, kValue, kStruct),
    FORWARDED(getrandom, kBuffer, kValue, kValue),
    FORWARDED(getpriority, kValue, kValue),
    FORWARDED(setpriority, kValue, kValue, kValue),
    FORWARDED(ioprio_get, kValue, kValue),
    FORWARDED(sched_yield),
    FORWARDED(sched_getaffinity, kValue, kValue, kStruct),
    FORWARDED(sched_setaffinity, kValue, kValue, kStruct),
    FORWARDED(sched_getscheduler, kValue),
    FORWARDED(sched_getattr, kValue, kBuffer, kValue, kValue),
    DECLINED(sched_setattr, ENOSYS),
    FORWARDED(sched_getparam, kValue, kStruct),
    FORWARDED(sched_get_priority_max, kValue),
    FORWARDED(sched_get_priority_min, kValue),
    FORWARDED(sched_setscheduler, kValue, kValue, kStruct),
    FORWARDED(sched_setparam, kValue, kStruct),
    FORWARDED(sched_rr_get_interval, kValue, kStruct),
    FORWARDED(getcpu, kStruct, kStruct),
};

}  // namespace

std::span<const Syscall> system_calls() { return kSystemCalls; }

}  // namespace cordon::vmm
