#include "vmm/linux/files/location.hpp"

#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {

Result<int> Location::folder() const {
  if (!parent) return Errno{missing_because};
  return parent.get();
}

Result<Fd> Location::open(int flags, mode_t mode) const {
  flags |= O_CLOEXEC | O_NOCTTY;
  if (descriptor)
    return own(blocking_host_call(SYS_openat, AT_FDCWD, pinned_path(descriptor->fd()).c_str(), flags, 0));
  // Opening a FIFO waits for its other end.
  if (!(flags & (O_PATH | O_NONBLOCK))) {
    return own(blocking_host_call(SYS_openat, TRY(folder()), name.c_str(), flags | O_NOFOLLOW, mode));
  }
  return own(host_call(SYS_openat, TRY(folder()), name.c_str(), flags | O_NOFOLLOW, mode));
}

}  // namespace cordon::vmm
