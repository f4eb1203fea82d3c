// The socket options that a guest may use.
#pragma once

#include <sys/socket.h>

#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

template <typename Value = int>
Result<Value> read_option(int socket, int level, int name) {
  Value value{};
  socklen_t size = sizeof value;
  TRY(host_call(SYS_getsockopt, socket, level, name, &value, &size));
  return value;
}

inline Result<int> type_of(int socket) { return read_option(socket, SOL_SOCKET, SO_TYPE); }
inline Result<int> family_of(int socket) { return read_option(socket, SOL_SOCKET, SO_DOMAIN); }

// Sets on `to` each option in which it differs from `from`, as far as it has that option.
void copy_options(int from, int to);

Outcome sys_setsockopt(Thread& thread, GuestFd fd, int level, int name, GuestBytes value, int size);
Outcome sys_getsockopt(Thread& thread, GuestFd fd, int level, int name, GuestBytes value, GuestPtr<int> size);

}  // namespace cordon::vmm
