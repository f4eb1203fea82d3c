// The action's private loopback. A socket is made in the host's network, and moves here when it is bound or
// when its peer is here, so an action that does neither pays nothing.
#pragma once

#include "vmm/linux/sockets/socket_address.hpp"

namespace cordon::vmm {

// In a new cell: the socket on which it asks for its loopback's keeper.
void adopt_loopback_requests(Fd requests);

Outcome bind_internet(Thread& thread, const FileRef& socket, SocketAddress name);
Outcome listen_internet(Thread& thread, const FileRef& socket, int backlog);
// Picks the network in which `peer` is, and asks the policy if that is the host's.
Outcome reach_internet(Thread& thread, const FileRef& socket, cordon_operation operation,
                       const SocketAddress& peer, const PeerCall& call);

// A TCP socket that asks for any port gets one on the host, since most only probe for IPv6 or go on to
// connect. This gives it a private one instead, before the guest or another process can learn the number.
Outcome settle_port(Thread& thread, const FileRef& socket);
// Before a file is sent to another process, which would not hear of its replacement. A socket that has no
// name or peer yet is most likely a server's, and moves to the private loopback.
Outcome prepare_to_pass(Thread& thread, const FileRef& file);
// Before a fork. A child that runs a new program at once gets only the sockets that outlast an exec.
Outcome share_sockets_with_child(Thread& thread, bool child_execs);

bool is_on_private_loopback(int socket);
// Under a host rule for `localhost`, that name has a brokered address. It still leads to the action's own
// servers: if there is one, this gives its real address.
std::optional<SocketAddress> own_server_at(int type, const SocketAddress& peer);
// True if there is no telling.
bool host_has_abstract_name(const SocketAddress& name);

}  // namespace cordon::vmm
