#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "vmm/kvm/kvm.hpp"
#include "vmm/kvm/unsafe_memory.hpp"

namespace cordon::vmm {

class Vcpu;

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

  // Writes the stub and the descriptor tables into a newly mapped system area.
  static void fill_system_area(GuestAddress system_area);

  // Makes the slot around `address` visible to the guest. False if it cannot be.
  bool expose(GuestAddress address);

  // KVM cannot destroy a vCPU, so one whose thread has ended serves the next. Null at the limit.
  Vcpu* acquire_vcpu();
  void release_vcpu(Vcpu& vcpu);

  const Kvm& kvm() const { return kvm_; }
  int fd() const { return fd_.get(); }
  GuestAddress system_area() const { return system_area_; }

 private:
  bool add_slot(std::uint64_t physical, void* host, std::uint64_t size);
  std::uint64_t* table_for(GuestAddress address, int level);

  const Kvm& kvm_;
  const GuestAddress system_area_;
  Fd fd_;
  // The guest can write its page tables, so the cell keeps its own index and never reads them.
  std::uint64_t* table_memory_ = nullptr;
  std::map<std::pair<int, std::uint64_t>, std::uint64_t*> tables_;
  std::set<GuestAddress> exposed_;
  unsigned slot_count_ = 0;
  unsigned vcpu_count_ = 0;
  std::vector<Vcpu*> idle_vcpus_;
};

}  // namespace cordon::vmm
