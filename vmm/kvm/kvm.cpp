#include "vmm/kvm/kvm.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/error.hpp"

namespace cordon::vmm {

Kvm::Kvm(Fd device) : device_(std::move(device)) {
  constexpr std::uint32_t kMaxLeaves = 256;
  cpuid_.resize((sizeof(kvm_cpuid2) + kMaxLeaves * sizeof(kvm_cpuid_entry2)) / sizeof(std::uint32_t));
  cpuid_[0] = kMaxLeaves;
  check(::ioctl(fd(), KVM_GET_SUPPORTED_CPUID, cpuid_.data()), "read the CPU features that KVM offers");
  run_size_ = check(::ioctl(fd(), KVM_GET_VCPU_MMAP_SIZE, 0), "size a vCPU's shared page");

  // x87, SSE, AVX, AVX-512 and protection keys: the state that fits struct kvm_xsave. A guest has no use for
  // the keys, but if its XCR0 differs from the host's, KVM has to switch that at every exit.
  constexpr std::uint64_t kVectorState = 0x2e7;
  auto* leaves = reinterpret_cast<kvm_cpuid2*>(cpuid_.data())->entries;
  for (std::uint32_t i = 0; i < cpuid()->nent; ++i) {
    if (leaves[i].function == 0xd && leaves[i].index == 0) xcr0_ = leaves[i].eax &= kVectorState;
  }

  const Fd source(::open("/sys/devices/system/clocksource/clocksource0/current_clocksource", O_RDONLY));
  steady_counter_ = source && read_all(source.get(), "the clock source") == "tsc\n";
}

}  // namespace cordon::vmm
