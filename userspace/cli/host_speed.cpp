#include "userspace/cli/host_speed.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "vmm/host/spawner.hpp"
#include "vmm/kvm/kernel_abi.hpp"

namespace cordon::cli {
namespace {

// False too if this kernel has no such file.
bool kernel_says(const char* path, std::string_view words) {
  const Fd file(::open(path, O_RDONLY | O_CLOEXEC));
  return file && read_all(file.get(), path).find(words) != std::string::npos;
}

std::string unless_improvable(const std::string& found, const std::vector<const char*>& advice) {
  if (advice.empty()) return found;
  throw Error(fmt::format("{}; {}", found, fmt::join(advice, "; ")));
}

struct VmMilliseconds {
  double create = 0;
  double close = 0;
};

// Medians. The pauses matter: some of the kernel's locks are slow only for the first to take them in a while.
VmMilliseconds time_empty_vms() {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;
  const Fd kvm = vmm::open_kvm();
  const auto create = [&] {
    return Fd(check(TEMP_FAILURE_RETRY(::ioctl(kvm.get(), KVM_CREATE_VM, 0)), "create a VM"));
  };
  // The first VM and the last turn virtualisation on and off, which a controller's ready cells prevent.
  const Fd first = create();
  std::array<double, 5> creating{}, closing{};
  for (std::size_t i = 0; i < creating.size(); ++i) {
    ::usleep(30'000);
    const Clock::time_point began = Clock::now();
    Fd vm = create();
    const Clock::time_point created = Clock::now();
    vm.reset();
    creating[i] = Milliseconds(created - began).count();
    closing[i] = Milliseconds(Clock::now() - created).count();
  }
  std::ranges::sort(creating);
  std::ranges::sort(closing);
  return {creating[creating.size() / 2], closing[closing.size() / 2]};
}

}  // namespace

std::string check_huge_pages() {
  const std::string path = "/sys/kernel/mm/transparent_hugepage/enabled";
  if (read_file(path).find("[never]") != std::string::npos)
    throw Error("they are off, which makes cells slow to prepare; write madvise to " + path);
  return "transparent huge pages are available";
}

std::string check_vm_creation() {
  // Beyond this the kernel is not working but waiting, for a grace period of RCU.
  constexpr double kSlowMilliseconds = 3;
  const VmMilliseconds times = time_empty_vms();
  std::vector<const char*> advice;
  if (times.create > kSlowMilliseconds && !kernel_says("/sys/module/kvm/parameters/nx_huge_pages", "never")) {
    if (kernel_says("/sys/devices/system/cpu/vulnerabilities/itlb_multihit", "Not affected")) {
      advice.push_back(
          "boot with kvm.nx_huge_pages=never, since this processor does not need that thread in each VM");
    } else if (!kernel_says("/proc/self/mounts", "favordynmods")) {
      advice.push_back("mount cgroup2 with the option favordynmods");
    }
  }
  if (times.close > kSlowMilliseconds && !kernel_says("/sys/kernel/rcu_expedited", "1"))
    advice.push_back("for programs that start many processes, write 1 to /sys/kernel/rcu_expedited");
  return unless_improvable(
      fmt::format("a VM takes {:.2f} ms to create and {:.2f} ms to close", times.create, times.close),
      advice);
}

std::string check_exits(const CallTimes& times) {
  std::vector<const char*> advice;
  if (times.clock_read > times.exit / 2)
    advice.push_back(
        "each clock read exits, since the kernel distrusts the time-stamp counter: dmesg says why");
  if (kernel_says("/proc/cpuinfo", " amx_tile") && kernel_says("/proc/cpuinfo", " hypervisor"))
    advice.push_back(
        "unless this host uses AMX, boot with clearcpuid=amx_tile, which saves two traps at each exit");
  return unless_improvable(fmt::format("a system call that exits takes {:.1f} us, and a clock read {:.2f} us",
                                       times.exit, times.clock_read),
                           advice);
}

std::string check_udev() {
  if (::access("/run/udev/control", F_OK) < 0) return "no udevd is in sight";
  return "udevd handles two events for each VM; under full load, `udevadm settle` shows whether it keeps up";
}

}  // namespace cordon::cli
