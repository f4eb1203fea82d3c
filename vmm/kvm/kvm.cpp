#include "vmm/kvm/kvm.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <string>

#include "base/error.hpp"

namespace cordon::vmm {

Kvm::Kvm(Fd device) : device_(std::move(device)) {
  constexpr std::uint32_t kMaxLeaves = 256;
  cpuid_.resize((sizeof(kvm_cpuid2) + kMaxLeaves * sizeof(kvm_cpuid_entry2)) / sizeof(std::uint32_t));
  cpuid_[0] = kMaxLeaves;
  check(::ioctl(fd(), KVM_GET_SUPPORTED_CPUID, cpuid_.data()), "read the CPU features that KVM offers");
  run_size_ = check(::ioctl(fd(), KVM_GET_VCPU_MMAP_SIZE, 0), "size a vCPU's shared page");

  // x87, SSE, AVX, MPX, AVX-512 and protection keys: the state that fits struct kvm_xsave. A guest has no use
  // for MPX or the keys, but if its XCR0 differs from the host's, KVM has to switch that at every exit.
  // AMX stays out at that price: it would hand the action the XFD register, through which a guest can make
  // unpatched kernels fault as they restore its state.
  constexpr std::uint64_t kVectorState = 0x2ff;
  auto* leaves = reinterpret_cast<kvm_cpuid2*>(cpuid_.data())->entries;
  for (std::uint32_t i = 0; i < cpuid()->nent; ++i) {
    if (leaves[i].function == 0xd && leaves[i].index == 0) xcr0_ = leaves[i].eax &= kVectorState;
  }

  // Under a hypervisor Linux may prefer kvm-clock or Hyper-V's clock, which survive a migration. It still
  // watches the counter, and takes it off this list if it drifts. A guest relies on it for milliseconds only.
  const Fd sources(::open("/sys/devices/system/clocksource/clocksource0/available_clocksource", O_RDONLY));
  steady_counter_ =
      sources && (" " + read_all(sources.get(), "the clock sources")).find(" tsc ") != std::string::npos;
}

}  // namespace cordon::vmm
