#include "vmm/kvm/vm.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include <array>

#include "base/embedded.hpp"
#include "base/error.hpp"
#include "vmm/guest/abi.h"
#include "vmm/kvm/vcpu.hpp"
#include "vmm/kvm/x86.hpp"

namespace cordon::vmm {
namespace {

CORDON_EMBEDDED(stub)

constexpr unsigned kMaxSlots = 2048;
// The root, every second-level table, and a third-level table for each slot.
constexpr std::uint64_t kTableBytes = (1 + (GuestMemory::kSize >> 39) + kMaxSlots) * kPage;
constexpr std::uint64_t kEntriesPerTable = 512;
// Slots lie above the addresses that KVM keeps for the APIC.
constexpr std::uint64_t kFirstSlotAddress = 4ULL << 30;

constexpr std::uint64_t kTableEntry = 0x27;     // present, writable, user, accessed
constexpr std::uint64_t kHugePageEntry = 0xe7;  // the same, and dirty and 2 MiB

std::uint64_t entry_index(GuestAddress address, int level) {
  return (address >> (3 + 9 * level)) % kEntriesPerTable;
}

}  // namespace

Vm::Vm(const Kvm& kvm, GuestAddress system_area) : kvm_(kvm), system_area_(system_area) {
  fd_ = Fd(check(TEMP_FAILURE_RETRY(::ioctl(kvm.fd(), KVM_CREATE_VM, 0)), "create a VM"));
  void* tables = ::mmap(nullptr, kTableBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (tables == MAP_FAILED) throw_errno("allocate a guest's page tables");
  ::madvise(tables, kTableBytes, MADV_DONTFORK);
  ::madvise(tables, kTableBytes, MADV_NOHUGEPAGE);
  table_memory_ = static_cast<std::uint64_t*>(tables);
  if (!add_slot(kPageTableRoot, tables, kTableBytes) || !expose(system_area)) throw_errno("give a VM memory");
}

void Vm::fill_system_area(GuestAddress system_area) {
  constexpr std::uint64_t kFlatCode = 0x00af9b000000ffff, kFlatData = 0x00cf93000000ffff, kRing3 = 3ULL << 45;
  const std::uint64_t gdt[] = {0, 0, kFlatCode, kFlatData, 0, kFlatData | kRing3, kFlatCode | kRing3};

  // Each gate switches to the first interrupt stack, so an exception never writes to the program's own.
  constexpr std::uint64_t kInterruptGate = 0x8e01ULL << 32;
  std::array<std::uint64_t[2], CORDON_VECTOR_COUNT> idt{};
  for (unsigned vector = 0; vector < idt.size(); ++vector) {
    const GuestAddress entry =
        system_area + CORDON_STUB + CORDON_STUB_VECTORS + vector * CORDON_STUB_VECTOR_SIZE;
    idt[vector][0] = (entry & 0xffff) | x86::kKernelCode << 16 | kInterruptGate | (entry >> 16) << 48 |
                     (vector == x86::kBreakpoint ? kRing3 : 0);
    idt[vector][1] = entry >> 32;
  }

  const GuestAddress tables = system_area + CORDON_DESCRIPTOR_TABLES;
  GuestMemory::write(system_area + CORDON_STUB, stub().data(), stub().size());
  GuestMemory::write(tables + x86::kGdt, gdt, sizeof gdt);
  GuestMemory::write(tables + x86::kIdt, idt.data(), sizeof idt);
}

bool Vm::expose(GuestAddress address) {
  // The lowest page stays out, so that a null pointer faults with its address.
  if (address < kHugePage || address >= GuestMemory::kSize) return false;
  const GuestAddress start = round_down(address, kSlotSize);
  if (exposed_.contains(start)) return true;

  const std::uint64_t physical = kFirstSlotAddress + exposed_.size() * kSlotSize;
  if (!add_slot(physical, GuestMemory::for_kernel(start, kSlotSize), kSlotSize)) return false;
  exposed_.insert(start);
  std::uint64_t* directory = table_for(start, 2);
  for (std::uint64_t offset = start ? 0 : kHugePage; offset < kSlotSize; offset += kHugePage) {
    directory[entry_index(start + offset, 2)] = (physical + offset) | kHugePageEntry;
  }
  return true;
}

bool Vm::add_slot(std::uint64_t physical, void* host, std::uint64_t size) {
  const kvm_userspace_memory_region slot{slot_count_, 0, physical, size,
                                         reinterpret_cast<std::uintptr_t>(host)};
  if (slot_count_ == kMaxSlots || ::ioctl(fd(), KVM_SET_USER_MEMORY_REGION, &slot) < 0) return false;
  ++slot_count_;
  return true;
}

std::uint64_t* Vm::table_for(GuestAddress address, int level) {
  if (level == 4) return table_memory_;
  std::uint64_t*& table = tables_[{level, address >> (12 + 9 * level)}];
  if (!table) {
    const std::uint64_t number = tables_.size();
    table = table_memory_ + number * kEntriesPerTable;
    table_for(address, level + 1)[entry_index(address, level + 1)] =
        (kPageTableRoot + number * kPage) | kTableEntry;
  }
  return table;
}

Vcpu* Vm::acquire_vcpu() {
  if (idle_vcpus_.empty()) return vcpu_count_ < kMaxVcpus ? new Vcpu(*this, vcpu_count_++) : nullptr;
  Vcpu* vcpu = idle_vcpus_.back();
  idle_vcpus_.pop_back();
  return vcpu;
}

void Vm::release_vcpu(Vcpu& vcpu) { idle_vcpus_.push_back(&vcpu); }

}  // namespace cordon::vmm
