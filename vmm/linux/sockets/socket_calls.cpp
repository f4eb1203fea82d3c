// Making, naming and connecting sockets.
#include <linux/netlink.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/sockets/backlog.hpp"
#include "vmm/linux/sockets/socket_address.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

// None of these can route a packet elsewhere, bind a name, or carry a pointer or a descriptor.
constexpr std::pair<int, int> kOptions[] = {
    {SOL_SOCKET, SO_REUSEADDR},      {SOL_SOCKET, SO_TYPE},       {SOL_SOCKET, SO_ERROR},
    {SOL_SOCKET, SO_SNDBUF},         {SOL_SOCKET, SO_RCVBUF},     {SOL_SOCKET, SO_KEEPALIVE},
    {SOL_SOCKET, SO_OOBINLINE},      {SOL_SOCKET, SO_LINGER},     {SOL_SOCKET, SO_PEERCRED},
    {SOL_SOCKET, SO_RCVLOWAT},       {SOL_SOCKET, SO_RCVTIMEO},   {SOL_SOCKET, SO_SNDTIMEO},
    {SOL_SOCKET, SO_ACCEPTCONN},     {SOL_SOCKET, SO_PROTOCOL},   {SOL_SOCKET, SO_DOMAIN},
    {IPPROTO_TCP, TCP_NODELAY},      {IPPROTO_TCP, TCP_CORK},     {IPPROTO_TCP, TCP_KEEPIDLE},
    {IPPROTO_TCP, TCP_KEEPINTVL},    {IPPROTO_TCP, TCP_KEEPCNT},  {IPPROTO_TCP, TCP_QUICKACK},
    {IPPROTO_TCP, TCP_USER_TIMEOUT}, {IPPROTO_IP, IP_TOS},        {IPPROTO_IP, IP_TTL},
    {IPPROTO_IPV6, IPV6_V6ONLY},     {IPPROTO_IPV6, IPV6_TCLASS},
};

bool is_known_option(int level, int name) {
  return std::ranges::find(kOptions, std::pair(level, name)) != std::end(kOptions);
}

Result<int> socket_option(const OpenFile& socket, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  TRY(host_call(SYS_getsockopt, socket.fd(), SOL_SOCKET, name, &value, &size));
  return value;
}

Outcome create_socket(int family, int type, int protocol, const std::function<Outcome()>& create) {
  type &= ~kSocketFlags;
  if (cordon_may_create_socket(family, type, protocol)) return create();
  // libc looks for the host's interfaces before every name look-up, and does without.
  if (family == AF_NETLINK && protocol == NETLINK_ROUTE) return Errno{EAFNOSUPPORT};
  const Decision decision = refusal(
      CORDON_OP_SOCKET, std::to_string(family) + "/" + std::to_string(type) + "/" + std::to_string(protocol));
  // seccomp keeps the other families from the kernel altogether.
  return family == AF_UNIX || family == AF_INET || family == AF_INET6 ? attempt(decision, create)
                                                                      : require(decision);
}

Outcome sys_socket(Thread& thread, int family, int type, int protocol) {
  return create_socket(family, type, protocol, [&] {
    return thread.adopt(host_call(SYS_socket, family, type, protocol), type & SOCK_CLOEXEC);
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

// Puts a stream to the controller in the place of the guest's socket.
Outcome swap_socket(OpenFile& socket, const Fd& stream) {
  TRY(host_call(SYS_fcntl, stream.get(), F_SETFL, TRY(host_call(SYS_fcntl, socket.fd(), F_GETFL))));
  TRY(host_call(SYS_dup3, stream.get(), socket.fd(), 0));
  return 0;
}

Outcome connect_to_name_service(OpenFile& socket) {
  auto [near, far] = socket_pair(SOCK_STREAM);
  cell.send(NameService{std::move(far)});
  return swap_socket(socket, near);
}

Outcome connect_through_broker(Thread& thread, OpenFile& socket, std::uint64_t peer) {
  auto [near, far] = socket_pair(SOCK_STREAM);
  cell.send(
      Connect{std::move(far), static_cast<std::uint32_t>(peer >> 16), static_cast<std::uint16_t>(peer)});
  std::int32_t error = ECONNRESET;
  TRY(blocking_host_call(SYS_recvfrom, near.get(), &error, sizeof error, MSG_WAITALL, nullptr, nullptr));
  if (error == EACCES) thread.ask_for_line();
  if (error) return Errno{error};
  socket.brokered_peer = peer;
  socket.may_read_ahead = true;
  return swap_socket(socket, near);
}

Outcome sys_connect(Thread& thread, GuestFd fd, GuestBytes address, int size) {
  const FileRef socket = TRY(thread.file(fd));
  const SocketAddress peer = TRY(SocketAddress::read(address, size));
  const int type = TRY(socket_option(*socket, SO_TYPE));
  const auto connect = [&](const SocketAddress& to) {
    return blocking_host_call(SYS_connect, socket->fd(), to.get(), to.size);
  };
  if (socket->brokered_peer) return Errno{EISCONN};
  if (peer.family() == AF_UNSPEC) return connect(peer);
  if (cell.started && type == SOCK_STREAM) {
    if (peer.as_brokered()) return connect_through_broker(thread, *socket, peer.as_brokered());
    if (peer.family() == AF_UNIX && peer.path() == "/var/run/nscd/socket")
      return connect_to_name_service(*socket);
  }
  return reach_peer(thread, CORDON_OP_CONNECT, peer, connect);
}

Outcome sys_bind(Thread& thread, GuestFd fd, GuestBytes address, int size) {
  const FileRef socket = TRY(thread.file(fd));
  const bool is_stream = TRY(socket_option(*socket, SO_TYPE)) == SOCK_STREAM;
  const SocketAddress name = TRY(SocketAddress::read(address, size));
  const auto bind = [&](const SocketAddress& to) {
    return host_call(SYS_bind, socket->fd(), to.get(), to.size);
  };
  if (name.is_internet() && cordon_may_bind(is_stream, name.port())) return bind(name);
  if (name.family() != AF_UNIX || name.path().empty()) {
    return attempt(refusal(CORDON_OP_BIND, name.text()), [&] { return bind(name); });
  }
  const Location location =
      TRY(resolve(thread, GuestFd::kWorkingDirectory, name.path(), CORDON_OP_BIND, Follow::kNever));
  const Decision decision = decide_unix_socket(CORDON_OP_BIND, location);
  if (!decision.allowed()) return require(decision);
  if (location.real.size() >= sizeof(sockaddr_un::sun_path)) return Errno{ENAMETOOLONG};
  // The socket keeps this name. Should a link race in on the way, the kernel's enforcer confines what is
  // made.
  return attempt(decision, [&] { return bind(SocketAddress::unix_path(location.real.substr(1))); });
}

Result<SocketAddress> name_of(const OpenFile& socket, long call) {
  if (const std::uint64_t peer = socket.brokered_peer) {
    return SocketAddress::brokered(call == SYS_getpeername ? peer : std::uint64_t{INADDR_LOOPBACK} << 16);
  }
  SocketAddress address;
  TRY(host_call(call, socket.fd(), address.get(), &address.size));
  return address;
}

template <long Call>
Outcome tell_name(Thread& thread, GuestFd fd, GuestBytes address, GuestPtr<int> size) {
  return TRY(name_of(*TRY(thread.file(fd)), Call)).write(address, size);
}

Outcome sys_listen(Thread& thread, GuestFd fd, unsigned backlog) {
  const FileRef socket = TRY(thread.file(fd));
  const SocketAddress name = TRY(name_of(*socket, SYS_getsockname));
  const auto listen = [&] { return host_call(SYS_listen, socket->fd(), std::min(backlog, kLongestBacklog)); };
  return name.family() == AF_UNIX ? listen() : attempt(refusal(CORDON_OP_LISTEN, name.text()), listen);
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

Outcome sys_setsockopt(Thread& thread, GuestFd fd, int level, int name, GuestBytes value, int size) {
  const FileRef socket = TRY(thread.file(fd));
  TRY(socket_option(*socket, SO_TYPE));
  if (!is_known_option(level, name)) return Errno{ENOPROTOOPT};
  // These tune a link that a stream to the broker does not have: it never delays, and never loses its peer
  // unseen.
  if (socket->brokered_peer && level != SOL_SOCKET) return 0;
  if (level == SOL_SOCKET && name == SO_LINGER && size >= static_cast<int>(sizeof(linger))) {
    // The supervisor borrows sockets to measure them, and must not be the one to wait at their last close.
    // The kernel sends what is left either way.
    linger wanted = TRY(value.as<linger>().read());
    if (wanted.l_linger != 0) wanted.l_onoff = 0;
    return host_call(SYS_setsockopt, socket->fd(), level, name, &wanted, sizeof wanted);
  }
  return host_call(SYS_setsockopt, socket->fd(), level, name, value.for_kernel(), size);
}

Outcome sys_getsockopt(Thread& thread, GuestFd fd, int level, int name, GuestBytes value,
                       GuestPtr<int> size) {
  const FileRef socket = TRY(thread.file(fd));
  TRY(socket_option(*socket, SO_TYPE));
  if (!is_known_option(level, name)) return Errno{ENOPROTOOPT};
  if (socket->brokered_peer && (level != SOL_SOCKET || name == SO_DOMAIN)) {
    if (TRY(size.read()) < static_cast<int>(sizeof(int))) return Errno{EINVAL};
    TRY(value.as<int>().write(level == SOL_SOCKET ? AF_INET : level == IPPROTO_TCP && name == TCP_NODELAY));
    return size.write(sizeof(int));
  }
  return host_call(SYS_getsockopt, socket->fd(), level, name, value.for_kernel(), size.for_kernel());
}

constexpr Syscall kSocketCalls[] = {
    EMULATED(socket, "Unix, TCP and UDP"),
    CHECKED(socketpair),
    CHECKED(connect, "A connection by host name waits for the broker, even on a non-blocking socket"),
    CHECKED(bind, "Paths in the private folders, and port 0 for TCP"),
    CHECKED(listen, "Unix sockets, with a backlog of at most 128"),
    CHECKED(accept4),
    EMULATED(accept),
    CALL(getsockname, tell_name<SYS_getsockname>, kForwarded),
    CALL(getpeername, tell_name<SYS_getpeername>, kForwarded),
    CHECKED(setsockopt, "Buffers, timeouts, keep-alive and the usual TCP options. `close` never lingers"),
    CHECKED(getsockopt),
    FORWARDED(shutdown, kDescriptor, kValue),
};

}  // namespace

std::span<const Syscall> socket_calls() { return kSocketCalls; }

}  // namespace cordon::vmm
