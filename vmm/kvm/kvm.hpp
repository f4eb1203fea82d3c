#pragma once

#include <cstdint>
#include <vector>

#include "base/fd.hpp"
#include "vmm/kvm/kernel_abi.hpp"

namespace cordon::vmm {

// /dev/kvm, and what every vCPU made from it has in common.
class Kvm {
 public:
  explicit Kvm(Fd device);

  int fd() const { return device_.get(); }
  const kvm_cpuid2* cpuid() const { return reinterpret_cast<const kvm_cpuid2*>(cpuid_.data()); }
  std::uint64_t xcr0() const { return xcr0_; }
  std::size_t run_size() const { return run_size_; }
  // Whether the host trusts the time-stamp counter, so that a guest may keep time by it.
  bool steady_counter() const { return steady_counter_; }

 private:
  Fd device_;
  std::vector<std::uint32_t> cpuid_;
  std::uint64_t xcr0_ = 0;
  std::size_t run_size_ = 0;
  bool steady_counter_ = false;
};

}  // namespace cordon::vmm
