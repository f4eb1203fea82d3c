// The only code that turns a guest address into a host pointer.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <cstdint>

namespace cordon::vmm {

using GuestAddress = std::uint64_t;

inline constexpr std::uint64_t kPage = 4 << 10;
inline constexpr std::uint64_t kHugePage = 2 << 20;

constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t unit) { return value / unit * unit; }
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return round_down(value + unit - 1, unit);
}

// A window of the cell's address space that holds all guest memory and nothing else. A guest address is an
// offset into it. Another guest thread may change or unmap any of it at any time.
class GuestMemory {
 public:
  static constexpr std::uint64_t kSize = 1ULL << 44;

  // Once in a process, before all else here.
  static void reserve();

  static constexpr bool contains(GuestAddress address, std::uint64_t size) {
    return address < kSize && size <= kSize - address;
  }

  // For the host kernel alone to follow. A range outside the window gives a pointer that it refuses with
  // EFAULT.
  static void* for_kernel(GuestAddress address, std::uint64_t size);

  // False if any byte is out of reach.
  static bool read(GuestAddress from, void* to, std::size_t size);
  static bool write(GuestAddress to, const void* from, std::size_t size);
  static bool copy(GuestAddress to, GuestAddress from, std::size_t size);
  static bool zero(GuestAddress address, std::size_t size);
  static bool exchange(GuestAddress word, std::uint64_t& value);  // atomically

  // For the SIGSEGV and SIGBUS handler: if one of those above faulted, makes it return false.
  static bool recover(ucontext_t& context);

 private:
  static inline char* base_ = nullptr;
};

}  // namespace cordon::vmm
