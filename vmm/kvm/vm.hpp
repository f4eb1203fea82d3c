#pragma once

#include <map>
#include <vector>

#include "vmm/kvm/kvm.hpp"
#include "vmm/x86/page_tables.hpp"

namespace cordon::vmm {

class Vcpu;
struct VcpuExit;

// One KVM VM over the guest window. Its page tables only ever grow, and permit everything: the host's own
// mappings say what the guest may touch. A VM lasts as long as its process, and is not thread-safe.
class Vm {
 public:
  static constexpr unsigned kMaxVcpus = 512;
  // A memory slot costs kernel memory in proportion to its size, so the window gets slots only where it is
  // used.
  static constexpr std::uint64_t kSlotSize = 32 << 20;
  static constexpr std::uint64_t kPageTableRoot = 0;

  Vm(const Kvm& kvm, GuestAddress system_area);
  ~Vm() = delete;

  // Makes the slot around `address` visible to the guest. False if it cannot be.
  bool expose(GuestAddress address);

  // KVM does not say where an access failed. After such an exit, this gives one that does.
  VcpuExit find_bad_access(Vcpu& vcpu);

  // KVM cannot destroy a vCPU, so one whose thread has ended serves the next. Null at the limit.
  Vcpu* acquire_vcpu();
  void release_vcpu(Vcpu& vcpu);

  const Kvm& kvm() const { return kvm_; }
  int fd() const { return fd_.get(); }
  GuestAddress system_area() const { return system_area_; }

 private:
  bool set_slot(unsigned number, std::uint64_t physical, void* host, std::uint64_t size);

  const Kvm& kvm_;
  const GuestAddress system_area_;
  Fd fd_;
  PageTables tables_;
  std::map<GuestAddress, std::uint64_t> exposed_;  // to physical addresses
  unsigned vcpu_count_ = 0;
  std::vector<Vcpu*> idle_vcpus_;
};

}  // namespace cordon::vmm
