// What a guest passes to a system call. Neither type converts to anything that the host can use unchecked.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <string>
#include <vector>

#include "vmm/kvm/unsafe_memory.hpp"
#include "vmm/linux/result.hpp"

namespace cordon::vmm {

enum class GuestFd : int { kWorkingDirectory = AT_FDCWD };

// An address in the guest's memory, where each access may fail.
template <typename T>
struct GuestPtr {
  GuestAddress address = 0;

  explicit operator bool() const { return address != 0; }
  GuestPtr operator+(std::size_t count) const { return {address + count * sizeof(T)}; }
  template <typename Other>
  GuestPtr<Other> as() const {
    return {address};
  }

  Result<T> read() const {
    T value;
    if (!GuestMemory::read(address, &value, sizeof value)) return Errno{EFAULT};
    return value;
  }
  // The caller has bounded `count`.
  Result<std::vector<T>> read(std::size_t count) const {
    std::vector<T> values(count);
    if (count && !GuestMemory::read(address, values.data(), count * sizeof(T))) return Errno{EFAULT};
    return values;
  }
  Outcome write(const T* values, std::size_t count) const {
    if (count && !GuestMemory::write(address, values, count * sizeof(T))) return Errno{EFAULT};
    return 0;
  }
  Outcome write(const T& value) const { return write(&value, 1); }
  Outcome write_unless_null(const T& value) const { return address ? write(value) : 0; }

  // For the host kernel to read or fill, where the cell decides nothing by the content.
  void* for_kernel(std::size_t count = 1) const {
    if (!address) return nullptr;
    return GuestMemory::for_kernel(address, std::min<std::uint64_t>(count, GuestMemory::kSize) * sizeof(T));
  }
};

using GuestBytes = GuestPtr<char>;

// `limit` counts the terminator.
inline Result<std::string> read_string(GuestBytes start, std::size_t limit = PATH_MAX,
                                       int too_long = ENAMETOOLONG) {
  constexpr std::size_t kBlock = 256;  // divides a page, so no read strays past the string's last page
  std::string text;
  while (text.size() < limit) {
    char block[kBlock];
    const GuestAddress next = start.address + text.size();
    const std::size_t size = std::min(kBlock - next % kBlock, limit - text.size());
    if (!GuestMemory::read(next, block, size)) return Errno{EFAULT};
    const std::size_t length = ::strnlen(block, size);
    text.append(block, length);
    if (length < size) return text;
  }
  return Errno{too_long};
}

}  // namespace cordon::vmm
