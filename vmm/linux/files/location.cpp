#include "vmm/linux/files/location.hpp"

#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {

Result<int> Location::folder() const {
  if (!parent) return Errno{missing_because};
  return parent.get();
}

Result<Fd> Location::open(int flags, mode_t mode) const {
  flags |= O_CLOEXEC | O_NOCTTY;
  if (descriptor) return own(make_path_call({SYS_openat, {descriptor->fd()}, {}, flags}));
  return own(make_path_call({SYS_openat, TRY(pinned()), {}, flags | O_NOFOLLOW, mode}));
}

}  // namespace cordon::vmm
