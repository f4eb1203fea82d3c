// The guest's DNS. A UDP socket that turns to the name server is swapped for one end of a socket pair, so a
// query meets no network. The cell takes each from the other end and hands both to the controller, on the
// channel of the action that asked.
#pragma once

#include "vmm/linux/sockets/socket_address.hpp"

namespace cordon::vmm {

// As in OpenFile::brokered_peer.
inline constexpr std::uint64_t kNameServerPeer = std::uint64_t{kNameServer} << 16 | 53;

inline bool faces_name_server(const OpenFile& socket) {
  return (socket.brokered_peer & ~kPeerIsMapped) == kNameServerPeer;
}

// Before a connect or send to `peer`: swaps a UDP socket if it turns to the name server, or away from it.
Outcome turn_to(Thread& thread, const FileRef& socket, const SocketAddress& peer);

// For a socket that faces the name server. `send` writes one datagram to it.
Outcome ask_name_server(Thread& thread, const FileRef& socket, const std::function<Outcome()>& send);

}  // namespace cordon::vmm
