#include "vmm/kvm/unsafe_memory.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "vmm/x86/registers.hpp"

// In x86/guest_access.S.
extern "C" {
bool cordon_copy_bytes(void* to, const void* from, std::size_t size);
bool cordon_zero_bytes(void* to, std::size_t size);
bool cordon_exchange_word(void* word, std::uint64_t* value);
extern const char cordon_access_begin[], cordon_access_failed[];
}

namespace cordon::vmm {

void GuestMemory::reserve() {
  // Some calls leave a hole in the window for a moment, and none of the cell's own mappings may land in one.
  // Whatever its layout, Linux places those below 22 TiB or above 42 TiB. The surplus is a guard.
  void* const low = reinterpret_cast<void*>(22ULL << 40);
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
  if (::mmap(low, kSize + kHugePage, PROT_NONE, flags, -1, 0) != low) {
    throw_errno("reserve address space for a guest", "lift the limit of `ulimit -v`");
  }
  base_ = static_cast<char*>(low);
}

void* GuestMemory::for_kernel(GuestAddress address, std::uint64_t size) {
  constexpr std::uintptr_t kKernelHalf = 0xffff800000000000;
  return contains(address, size) ? base_ + address : reinterpret_cast<void*>(kKernelHalf);
}

bool GuestMemory::read(GuestAddress from, void* to, std::size_t size) {
  return contains(from, size) && cordon_copy_bytes(to, base_ + from, size);
}

bool GuestMemory::write(GuestAddress to, const void* from, std::size_t size) {
  return contains(to, size) && cordon_copy_bytes(base_ + to, from, size);
}

bool GuestMemory::copy(GuestAddress to, GuestAddress from, std::size_t size) {
  return contains(from, size) && write(to, base_ + from, size);
}

bool GuestMemory::zero(GuestAddress address, std::size_t size) {
  return contains(address, size) && cordon_zero_bytes(base_ + address, size);
}

bool GuestMemory::exchange(GuestAddress word, std::uint64_t& value) {
  return contains(word, sizeof value) && cordon_exchange_word(base_ + word, &value);
}

bool GuestMemory::recover(ucontext_t& context) {
  return divert(context, cordon_access_begin, cordon_access_failed, cordon_access_failed);
}

}  // namespace cordon::vmm
