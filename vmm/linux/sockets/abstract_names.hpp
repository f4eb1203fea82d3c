// Abstract Unix names. The kernel's are shared with the whole host, so an action's own are kept as socket
// files in a private folder to which no guest path leads.
#pragma once

#include "vmm/linux/sockets/socket_address.hpp"

namespace cordon::vmm {

// Where a socket of this type and name is kept.
SocketAddress abstract_name_file(int type, const SocketAddress& name);
// The reverse. Nothing for any other address.
std::optional<SocketAddress> abstract_name_of(const SocketAddress& file);

// An empty name asks for any that is free.
Outcome bind_abstract_name(int socket, const SocketAddress& name);

// When a socket with SO_PASSCRED and no name sends, the kernel names it on the host, where anybody could
// send to it. So a datagram socket gets a private name first.
Outcome forestall_autobind(OpenFile& socket);

}  // namespace cordon::vmm
