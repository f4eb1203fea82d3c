#include "vmm/kvm/vm.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/error.hpp"
#include "vmm/guest/abi.h"
#include "vmm/x86/vcpu.hpp"

namespace cordon::vmm {
namespace {

// Slot 0 holds the page tables, and slot 1 those of a search for a fault.
constexpr unsigned kSearchSlot = 1, kFirstMemorySlot = 2, kMaxSlots = 2048;
// The root, every second-level table, and a third-level table for each slot.
constexpr std::size_t kMaxTables = 1 + (GuestMemory::kSize >> 39) + kMaxSlots;
constexpr std::uint64_t kSearchTablesAddress = 1ULL << 30;
// Memory lies above the addresses that KVM keeps for the APIC.
constexpr std::uint64_t kFirstSlotAddress = 4ULL << 30;

}  // namespace

Vm::Vm(const Kvm& kvm, GuestAddress system_area)
    : kvm_(kvm), system_area_(system_area), tables_(kPageTableRoot, kMaxTables) {
  fd_ = Fd(check(TEMP_FAILURE_RETRY(::ioctl(kvm.fd(), KVM_CREATE_VM, 0)), "create a VM"));
  if (!set_slot(0, tables_.root(), tables_.memory(), tables_.size()) || !expose(system_area))
    throw_errno("give a VM memory");
}

bool Vm::expose(GuestAddress address) {
  // The lowest page stays out, so that a null pointer faults with its address.
  if (address < kHugePage || address >= GuestMemory::kSize) return false;
  const GuestAddress start = round_down(address, kSlotSize);
  if (exposed_.contains(start)) return true;

  const std::uint64_t physical = kFirstSlotAddress + exposed_.size() * kSlotSize;
  const unsigned slot = kFirstMemorySlot + exposed_.size();
  if (slot == kMaxSlots || !set_slot(slot, physical, GuestMemory::for_kernel(start, kSlotSize), kSlotSize))
    return false;
  exposed_[start] = physical;
  for (std::uint64_t offset = start ? 0 : kHugePage; offset < kSlotSize; offset += kHugePage)
    tables_.map_huge_page(start + offset, physical + offset);
  return true;
}

bool Vm::set_slot(unsigned number, std::uint64_t physical, void* host, std::uint64_t size) {
  const kvm_userspace_memory_region slot{number, 0, physical, size, reinterpret_cast<std::uintptr_t>(host)};
  return ::ioctl(fd(), KVM_SET_USER_MEMORY_REGION, &slot) == 0;
}

// Runs the program under empty page tables. Each page that it touches then faults with its address, and is
// mapped if the host permits the access. The first that the host refuses is the answer. If another thread has
// made the access good in the meantime, the program goes on to its next exit, which a tick bounds. The trap
// flag would stop it sooner, but VT-x can keep a step's trap pending across an exit.
VcpuExit Vm::find_bad_access(Vcpu& vcpu) {
  constexpr int kMostPagesTouched = 40;  // by a gather of 16 elements that each span two
  PageTables tables(kSearchTablesAddress, 3 * kMostPagesTouched + 8);
  const auto show = [&](GuestAddress page, bool writable) {
    const auto slot = exposed_.find(round_down(page, kSlotSize));
    if (slot != exposed_.end()) tables.map_page(page, slot->second + page % kSlotSize, writable);
    return slot != exposed_.end();
  };
  for (std::uint64_t offset = 0; offset < CORDON_SYSTEM_AREA_SIZE; offset += kPage)
    show(system_area_ + offset, true);
  VcpuExit exit{VcpuExit::kBadAccess};
  if (!set_slot(kSearchSlot, tables.root(), tables.memory(), tables.size())) return exit;
  vcpu.use_page_tables(tables.root());

  for (int pages = 0; pages < kMostPagesTouched; ++pages) {
    exit = vcpu.run();
    if (!exit.is_page_fault()) break;
    const GuestAddress page = round_down(exit.address, kPage);
    const bool writes = exit.is_write();
    if (::madvise(GuestMemory::for_kernel(page, kPage), kPage,
                  writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) < 0) {
      exit.kind = errno == EFAULT ? VcpuExit::kUnbackedAccess : VcpuExit::kBadAccess;
      break;
    }
    if (!show(page, writes)) break;
    exit = {VcpuExit::kInterrupted};
  }
  vcpu.use_page_tables(kPageTableRoot);
  set_slot(kSearchSlot, tables.root(), tables.memory(), 0);
  return exit;
}

Vcpu* Vm::acquire_vcpu() {
  // A new one costs memory, but a used one may sleep as it moves to another thread.
  constexpr unsigned kWorthCreating = 128;
  if (vcpu_count_ < (idle_vcpus_.empty() ? kMaxVcpus : kWorthCreating)) return new Vcpu(*this, vcpu_count_++);
  if (idle_vcpus_.empty()) return nullptr;
  Vcpu* vcpu = idle_vcpus_.back();
  idle_vcpus_.pop_back();
  return vcpu;
}

void Vm::release_vcpu(Vcpu& vcpu) { idle_vcpus_.push_back(&vcpu); }

}  // namespace cordon::vmm
