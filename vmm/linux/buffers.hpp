#pragma once

#include <sys/uio.h>

#include "vmm/linux/guest_types.hpp"

namespace cordon::vmm {

// The guest's struct iovec.
struct GuestBuffer {
  GuestBytes start;
  std::uint64_t size;
};

// A guest's iovec array, as the host kernel takes it.
inline Result<std::vector<iovec>> translate_buffers(GuestPtr<GuestBuffer> buffers, std::uint64_t count,
                                                    int too_many) {
  if (count > UIO_MAXIOV) return Errno{too_many};
  std::vector<iovec> translated;
  for (const GuestBuffer& buffer : TRY(buffers.read(count))) {
    translated.push_back({buffer.start.for_kernel(buffer.size), buffer.size});
  }
  return translated;
}

}  // namespace cordon::vmm
