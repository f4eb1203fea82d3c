#include "vmm/linux/sockets/name_server.hpp"

#include <arpa/nameser.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/process_lock.hpp"
#include "vmm/linux/sockets/socket_options.hpp"
#include "vmm/linux/sockets/socket_state.hpp"

namespace cordon::vmm {
namespace {

Outcome face_name_server(Thread& thread, const FileRef& socket, std::uint64_t peer) {
  auto [near, far] = TRY(datagram_pair());
  const ProcessLock lock;
  TRY(replace_socket(thread, socket, near, peer));
  socket->traits.socket->name_servers_end = std::move(far);
  return 0;
}

Result<Fd> pin_name_servers_end(Thread& thread, const FileRef& socket) {
  const ProcessLock lock;
  const Fd& end = socket->traits.socket->name_servers_end;
  // Another process made the swap, and has that end.
  if (!end && faces_name_server(*socket)) TRY(face_name_server(thread, socket, socket->brokered_peer));
  return own(host_call(SYS_fcntl, end.get(), F_DUPFD_CLOEXEC, 0));
}

}  // namespace

Outcome turn_to(Thread& thread, const FileRef& socket, const SocketAddress& peer) {
  const bool is_name_server = peer.as_brokered() == kNameServerPeer;
  if (is_name_server == faces_name_server(*socket)) return 0;
  if (!cell.started || !socket->traits.socket || TRY(type_of(socket->fd())) != SOCK_DGRAM) return 0;
  const ProcessLock lock;
  // Of several threads that send at once, the first makes the swap.
  if (is_name_server == faces_name_server(*socket)) return 0;
  if (is_name_server) {
    const int family = TRY(family_of(socket->fd()));
    if (family == AF_UNIX) return Errno{EINVAL};
    return face_name_server(thread, socket, kNameServerPeer | (family == AF_INET6 ? kPeerIsMapped : 0));
  }
  const int family = socket->brokered_peer & kPeerIsMapped ? AF_INET6 : AF_INET;
  socket->traits.socket->has_chosen_port = false;
  return replace_socket(thread, socket, TRY(own(host_call(SYS_socket, family, SOCK_DGRAM, 0))));
}

Outcome ask_name_server(Thread& thread, const FileRef& socket, const std::function<Outcome()>& send) {
  // The mailbox does not know which action is asking.
  if (thread.is_server()) return Errno{kRestart};
  Fd end = TRY(pin_name_servers_end(thread, socket));
  const long sent = TRY(send());
  // A question always fits. What is cut off would be ignored.
  char query[NS_PACKETSZ];
  const Outcome size =
      host_call(SYS_recvfrom, end.get(), query, sizeof query, MSG_DONTWAIT, nullptr, nullptr);
  if (size) cell.send(NameQuery{std::string(query, *size), std::move(end)});
  return sent;
}

}  // namespace cordon::vmm
