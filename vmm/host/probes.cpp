#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/error.hpp"
#include "vmm/host/spawner.hpp"
#include "vmm/kvm/kernel_abi.hpp"

namespace cordon::vmm {

Fd open_kvm() {
  Fd kvm(::open("/dev/kvm", O_RDWR | O_CLOEXEC));
  if (!kvm) {
    throw_errno("open /dev/kvm",
                errno == EACCES ? "add this user to the kvm group and log in again"
                                : "enable virtualisation in the firmware, or nested virtualisation in a VM");
  }
  const char* const remedy = "Cordon needs KVM on x86-64 Linux 6.1 or later";
  check(::ioctl(kvm.get(), KVM_GET_API_VERSION, 0), "use /dev/kvm", remedy);

  constexpr std::pair<int, const char*> kRequired[] = {
      {KVM_CAP_USER_MEMORY, "USER_MEMORY"},
      {KVM_CAP_SYNC_MMU, "SYNC_MMU"},
      {KVM_CAP_SYNC_REGS, "SYNC_REGS"},
      {KVM_CAP_IMMEDIATE_EXIT, "IMMEDIATE_EXIT"},
      {KVM_CAP_XSAVE, "XSAVE"},
      {KVM_CAP_XCRS, "XCRS"},
  };
  for (const auto& [capability, name] : kRequired) {
    if (::ioctl(kvm.get(), KVM_CHECK_EXTENSION, capability) <= 0) {
      throw Error(std::string("KVM lacks KVM_CAP_") + name + "; " + remedy);
    }
  }
  return kvm;
}

int landlock_abi() {
  return std::max(0L, ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION));
}

}  // namespace cordon::vmm
