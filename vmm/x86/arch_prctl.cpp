#include <asm/prctl.h>

#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {

Outcome sys_arch_prctl(Thread& thread, int request, GuestAddress address) {
  CpuState cpu = thread.vcpu().save();
  std::uint64_t& base = request == ARCH_SET_FS || request == ARCH_GET_FS ? cpu.fs_base : cpu.gs_base;
  if (request == ARCH_GET_FS || request == ARCH_GET_GS) return GuestPtr<std::uint64_t>{address}.write(base);
  if (request != ARCH_SET_FS && request != ARCH_SET_GS) return Errno{EINVAL};
  if (address >= GuestMemory::kSize) return Errno{EPERM};
  base = address;
  thread.vcpu().load(cpu);
  return 0;
}

}  // namespace cordon::vmm
