// The guest's network interfaces, of which there is one: the loopback. The cell answers for it, so that the
// guest never reaches the kernel's netlink.
#pragma once

#include "vmm/linux/sockets/socket_address.hpp"

namespace cordon::vmm {

// A stand-in for a NETLINK_ROUTE socket. `flags` are those in a socket's type.
Result<FileRef> open_netlink(int flags);
// The address of such a socket, and that of the kernel.
SocketAddress netlink_name();
SocketAddress netlink_peer();
// Leaves the reply waiting on the socket.
Outcome answer_netlink(Thread& thread, const FileRef& socket, GuestBytes request, std::size_t size);

// SIOCGIFCONF, and those of its kin that only read.
bool is_interface_ioctl(unsigned request);
Outcome answer_interface_ioctl(const OpenFile& socket, unsigned request, GuestBytes argument);

}  // namespace cordon::vmm
