// Making, naming and connecting sockets.
#include <linux/netlink.h>
#include <sys/un.h>

#include "vmm/channel/socket.hpp"
#include "vmm/guest/places.hpp"
#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/access/marks.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/private_room.hpp"
#include "vmm/linux/sockets/abstract_names.hpp"
#include "vmm/linux/sockets/backlog.hpp"
#include "vmm/linux/sockets/interfaces.hpp"
#include "vmm/linux/sockets/loopback.hpp"
#include "vmm/linux/sockets/name_server.hpp"
#include "vmm/linux/sockets/socket_options.hpp"
#include "vmm/linux/sockets/socket_state.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

Outcome create_socket(int family, int type, int protocol, const std::function<Outcome()>& create) {
  type &= ~kSocketFlags;
  if (cordon_may_create_socket(family, type, protocol)) return create();
  const Decision decision = refusal(
      CORDON_OP_SOCKET, std::to_string(family) + "/" + std::to_string(type) + "/" + std::to_string(protocol));
  if (family == AF_UNIX || family == AF_INET || family == AF_INET6) return attempt(decision, create);
  // seccomp keeps the other families from the kernel altogether. Some are a way round the network rules.
  if (family <= AF_UNSPEC || family >= AF_MAX) return Errno{EAFNOSUPPORT};
  // libudev asks to hear of new devices, and does without.
  if (family == AF_NETLINK && protocol == NETLINK_KOBJECT_UEVENT) return Errno{EPROTONOSUPPORT};
  const Errno missing = family == AF_NETLINK ? unsupported(EPROTONOSUPPORT, "socket AF_NETLINK", protocol)
                                             : unsupported(EAFNOSUPPORT, "socket family", family);
  return family == AF_PACKET || family == AF_VSOCK || family == AF_XDP ? require(decision) : missing;
}

Outcome sys_socket(Thread& thread, int family, int type, int protocol) {
  DescriptorTable& descriptors = thread.state().descriptors;
  if (family == AF_NETLINK && protocol == NETLINK_ROUTE)
    return descriptors.add(TRY(open_netlink(type & kSocketFlags)), type & SOCK_CLOEXEC);
  return create_socket(family, type, protocol, [&]() -> Outcome {
    Fd host = TRY(own(host_call(SYS_socket, family, type, protocol)));
    const bool may_be_replaced = family != AF_UNIX || (type & ~kSocketFlags) == SOCK_DGRAM;
    const FileRef socket =
        may_be_replaced ? make_replaceable_socket(std::move(host)) : make_file(std::move(host));
    if (family != AF_UNIX) socket->outlet = new_socket_outlet();
    return descriptors.add(socket, type & SOCK_CLOEXEC);
  });
}

Outcome sys_socketpair(Thread& thread, int family, int type, int protocol, GuestPtr<int> numbers) {
  if (family != AF_UNIX) return Errno{EOPNOTSUPP};
  return create_socket(family, type, protocol, [&]() -> Outcome {
    int ends[2];
    TRY(host_call(SYS_socketpair, family, type, protocol, ends));
    return thread.state().descriptors.add_pair(Fd(ends[0]), Fd(ends[1]), type & SOCK_CLOEXEC, numbers);
  });
}

Outcome connect_through_broker(Thread& thread, const FileRef& socket, std::uint64_t peer) {
  BrokeredConnect begun = std::exchange(thread.restarted_connect(), {});
  if (begun.socket.lock() != socket || begun.peer != peer) {
    auto [near, far] = socket_pair(SOCK_STREAM);
    cell.send(
        Connect{std::move(far), static_cast<std::uint32_t>(peer >> 16), static_cast<std::uint16_t>(peer)});
    begun = {socket, peer, std::move(near)};
  }
  std::int32_t error = ECONNRESET;
  const Outcome answered = blocking_host_call(SYS_recvfrom, begun.stream.get(), &error, sizeof error,
                                              MSG_WAITALL, nullptr, nullptr);
  if (thread.restarts(answered)) {
    thread.restarted_connect() = std::move(begun);
    return answered;
  }
  TRY(answered);
  if (error == EACCES) thread.ask_for_line();
  if (error) return Errno{error};
  return replace_socket(thread, socket, begun.stream, peer);
}

Outcome connect_to_tools(Thread& thread, const FileRef& socket) {
  auto [near, far] = socket_pair(SOCK_STREAM);
  cell.send(BrokerStream{std::move(far)});
  return replace_socket(thread, socket, near);
}

Outcome sys_connect(Thread& thread, GuestFd fd, GuestBytes address, int size) {
  const FileRef socket = TRY(thread.file(fd));
  const SocketAddress peer = TRY(SocketAddress::read(address, size));
  const int type = TRY(type_of(socket->fd()));
  const auto connect = [](int host, const SocketAddress& to) {
    return blocking_host_call(SYS_connect, host, to.get(), to.size);
  };
  if (is_netlink(*socket)) return 0;
  TRY(turn_to(thread, socket, peer));
  if (faces_name_server(*socket)) return 0;
  if (socket->brokered_peer) return Errno{EISCONN};
  if (peer.family() == AF_UNSPEC) return connect(socket->fd(), peer);
  // C libraries try the host's cache of names before their files, and do without.
  if (peer.family() == AF_UNIX && peer.path() == "/var/run/nscd/socket") return Errno{ENOENT};
  if (cell.started && type == SOCK_STREAM && peer.as_brokered() && !own_server_at(type, peer)) {
    // Every answer fits in a datagram.
    if (peer.as_brokered() == kNameServerPeer) return Errno{ECONNREFUSED};
    return connect_through_broker(thread, socket, peer.as_brokered());
  }
  if (cell.started && type == SOCK_STREAM && peer.family() == AF_UNIX && peer.path() == kGuestToolSocket)
    return connect_to_tools(thread, socket);
  return reach_peer(thread, socket, CORDON_OP_CONNECT, peer, connect);
}

Outcome sys_bind(Thread& thread, GuestFd fd, GuestBytes address, int size) {
  const FileRef socket = TRY(thread.file(fd));
  const int family = TRY(family_of(socket->fd()));
  const SocketAddress name = TRY(SocketAddress::read(address, size));
  const auto bind = [&](const SocketAddress& to) {
    return host_call(SYS_bind, socket->fd(), to.get(), to.size);
  };
  // A netlink socket may ask to hear of changes, since there never are any.
  if (is_netlink(*socket)) return 0;
  if (family != AF_UNIX)
    return name.is_internet() ? bind_internet(thread, socket, name) : Errno{EAFNOSUPPORT};
  if (name.family() != AF_UNIX) return Errno{EINVAL};
  if (socket->traits.socket && socket->traits.socket->name_is_provisional)
    TRY(replace_socket(thread, socket, TRY(own(host_call(SYS_socket, AF_UNIX, SOCK_DGRAM, 0)))));
  TRY(require_private_inode());
  if (name.path().empty()) return bind_abstract_name(socket->fd(), name);
  const Location location =
      TRY(resolve(thread, GuestFd::kWorkingDirectory, name.path(), CORDON_OP_BIND, Follow::kNever));
  const Decision decision = decide_unix_socket(CORDON_OP_BIND, location);
  if (!decision.allowed()) return require(decision);
  if (location.real.size() >= sizeof(sockaddr_un::sun_path)) return Errno{ENAMETOOLONG};
  // The socket keeps this name. Should a link race in on the way, the kernel's enforcer confines what is
  // made.
  return attempt(decision, [&] { return bind(SocketAddress::unix_path(location.real.substr(1))); });
}

Result<SocketAddress> name_of(Thread& thread, const FileRef& socket, long call) {
  if (is_netlink(*socket)) return call == SYS_getpeername ? netlink_peer() : netlink_name();
  if (const std::uint64_t peer = socket->brokered_peer) {
    const std::uint64_t itself = (peer & kPeerIsMapped) | std::uint64_t{INADDR_LOOPBACK} << 16;
    return SocketAddress::brokered(call == SYS_getpeername ? peer : itself);
  }
  if (call == SYS_getsockname) TRY(settle_port(thread, socket));
  return SocketAddress::of(socket->fd(), call);
}

template <long Call>
Outcome tell_name(Thread& thread, GuestFd fd, GuestBytes address, GuestPtr<int> size) {
  return TRY(name_of(thread, TRY(thread.file(fd)), Call)).write(address, size);
}

Outcome sys_listen(Thread& thread, GuestFd fd, unsigned backlog) {
  const FileRef socket = TRY(thread.file(fd));
  const SocketAddress name = TRY(SocketAddress::of(socket->fd(), SYS_getsockname));
  if (name.family() != AF_UNIX) return listen_internet(thread, socket, static_cast<int>(backlog));
  // With SO_PASSCRED, a connect that fails leaves a socket with one of the host's abstract names.
  if (name.path().empty()) return Errno{EINVAL};
  return host_call(SYS_listen, socket->fd(), std::min(backlog, kLongestBacklog));
}

Outcome sys_accept4(Thread& thread, GuestFd fd, GuestBytes address, GuestPtr<int> size, int flags) {
  const FileRef socket = TRY(thread.file(fd));
  SocketAddress peer;
  Fd accepted = TRY(own(blocking_host_call(SYS_accept4, socket->fd(), peer.get(), &peer.size, flags)));
  if (address) TRY(peer.write(address, size));
  return thread.state().descriptors.add(make_file(std::move(accepted)), flags & SOCK_CLOEXEC);
}

Outcome sys_accept(Thread& thread, GuestFd fd, GuestBytes address, GuestPtr<int> size) {
  return sys_accept4(thread, fd, address, size, 0);
}

constexpr Syscall kSocketCalls[] = {
    EMULATED(socket, "Unix, TCP and UDP, and netlink for listing interfaces"),
    CHECKED(socketpair),
    CHECKED(connect, "A connection by host name waits for the broker, even on a non-blocking socket"),
    CHECKED(bind, "The private loopback, private abstract names, and paths in the private folders"),
    CHECKED(listen, "A Unix socket's backlog is at most 128"),
    CHECKED(accept4),
    EMULATED(accept),
    CALL(getsockname, tell_name<SYS_getsockname>, kForwarded),
    CALL(getpeername, tell_name<SYS_getpeername>, kForwarded),
    CHECKED(setsockopt,
            "The usual options, apart from multicast groups, devices and filters. `close` never lingers"),
    CHECKED(getsockopt),
    FORWARDED(shutdown, kDescriptor, kValue),
};

}  // namespace

std::span<const Syscall> socket_calls() { return kSocketCalls; }

}  // namespace cordon::vmm
