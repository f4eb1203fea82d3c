#include "vmm/linux/sockets/socket_options.hpp"

#include <fmt/core.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "vmm/linux/sockets/abstract_names.hpp"
#include "vmm/linux/sockets/socket_address.hpp"
#include "vmm/linux/sockets/socket_state.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

using SocketOption = std::pair<int, int>;

// No option here can route a packet elsewhere, or carries a pointer or a descriptor. A socket's replacement
// inherits the settings.
constexpr SocketOption kSettings[] = {
    {SOL_SOCKET, SO_REUSEADDR},
    {SOL_SOCKET, SO_REUSEPORT},
    {SOL_SOCKET, SO_BROADCAST},
    {SOL_SOCKET, SO_KEEPALIVE},
    {SOL_SOCKET, SO_OOBINLINE},
    {SOL_SOCKET, SO_LINGER},
    {SOL_SOCKET, SO_PASSCRED},
    {SOL_SOCKET, SO_RCVLOWAT},
    {SOL_SOCKET, SO_RCVTIMEO},
    {SOL_SOCKET, SO_SNDTIMEO},
    {SOL_SOCKET, SO_TIMESTAMP},
    {SOL_SOCKET, SO_TIMESTAMPNS},
    {SOL_SOCKET, SO_RXQ_OVFL},
    {IPPROTO_TCP, TCP_NODELAY},
    {IPPROTO_TCP, TCP_CORK},
    {IPPROTO_TCP, TCP_KEEPIDLE},
    {IPPROTO_TCP, TCP_KEEPINTVL},
    {IPPROTO_TCP, TCP_KEEPCNT},
    {IPPROTO_TCP, TCP_SYNCNT},
    {IPPROTO_TCP, TCP_QUICKACK},
    {IPPROTO_TCP, TCP_USER_TIMEOUT},
    {IPPROTO_TCP, TCP_DEFER_ACCEPT},
    {IPPROTO_TCP, TCP_FASTOPEN},
    {IPPROTO_TCP, TCP_NOTSENT_LOWAT},
    {IPPROTO_TCP, TCP_MAXSEG},
    {IPPROTO_TCP, TCP_INQ},
    {IPPROTO_UDP, UDP_SEGMENT},
    {IPPROTO_UDP, UDP_GRO},
    {IPPROTO_IP, IP_TOS},
    {IPPROTO_IP, IP_TTL},
    {IPPROTO_IP, IP_PKTINFO},
    {IPPROTO_IP, IP_RECVERR},
    {IPPROTO_IP, IP_RECVTOS},
    {IPPROTO_IP, IP_RECVTTL},
    {IPPROTO_IP, IP_MTU_DISCOVER},
    {IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT},
    {IPPROTO_IP, IP_MULTICAST_ALL},
    {IPPROTO_IP, IP_MULTICAST_LOOP},
    {IPPROTO_IP, IP_MULTICAST_TTL},
    {IPPROTO_IPV6, IPV6_V6ONLY},
    {IPPROTO_IPV6, IPV6_TCLASS},
    {IPPROTO_IPV6, IPV6_UNICAST_HOPS},
    {IPPROTO_IPV6, IPV6_RECVPKTINFO},
    {IPPROTO_IPV6, IPV6_RECVERR},
    {IPPROTO_IPV6, IPV6_RECVTCLASS},
    {IPPROTO_IPV6, IPV6_RECVHOPLIMIT},
    {IPPROTO_IPV6, IPV6_MTU_DISCOVER},
    {IPPROTO_IPV6, IPV6_DONTFRAG},
    {IPPROTO_IPV6, IPV6_MULTICAST_ALL},
    {IPPROTO_IPV6, IPV6_MULTICAST_HOPS},
    {IPPROTO_IPV6, IPV6_MULTICAST_LOOP},
};
// In the order of their bits in SO_BUF_LOCK.
constexpr SocketOption kBufferSizes[] = {{SOL_SOCKET, SO_SNDBUF}, {SOL_SOCKET, SO_RCVBUF}};
constexpr SocketOption kFacts[] = {
    {SOL_SOCKET, SO_TYPE},
    {SOL_SOCKET, SO_ERROR},
    {SOL_SOCKET, SO_PEERCRED},
    {SOL_SOCKET, SO_ACCEPTCONN},
    {SOL_SOCKET, SO_PROTOCOL},
    {SOL_SOCKET, SO_DOMAIN},
    {SOL_SOCKET, SO_SNDLOWAT},
    {IPPROTO_TCP, TCP_INFO},
    {IPPROTO_IP, IP_MTU},
    {IPPROTO_IPV6, IPV6_MTU},
    {SOL_SOCKET, SO_INCOMING_NAPI_ID},
};

Outcome require_known_option(const char* call, const OpenFile& socket, SocketOption option) {
  TRY(type_of(socket.fd()));
  const auto is_in = [&](const auto& list) { return std::ranges::find(list, option) != std::end(list); };
  if (is_in(kSettings) || is_in(kBufferSizes) || is_in(kFacts)) return 0;
  // Tools try netlink's options, and do without.
  if (is_netlink(socket)) return Errno{ENOPROTOOPT};
  const auto [level, name] = option;
  const std::string level_name = level == SOL_SOCKET     ? "SOL_SOCKET"
                                 : level == IPPROTO_TCP  ? "IPPROTO_TCP"
                                 : level == IPPROTO_UDP  ? "IPPROTO_UDP"
                                 : level == IPPROTO_IP   ? "IPPROTO_IP"
                                 : level == IPPROTO_IPV6 ? "IPPROTO_IPV6"
                                                         : fmt::format("{:#x}", level);
  return unsupported(ENOPROTOOPT, fmt::format("{} {}", call, level_name), static_cast<unsigned>(name));
}

template <typename Value>
Outcome tell_option(const Value& answer, GuestBytes value, GuestPtr<int> size) {
  const int room = std::min<int>(TRY(size.read()), sizeof answer);
  if (room < 0) return Errno{EINVAL};
  TRY(value.write(reinterpret_cast<const char*>(&answer), room));
  return size.write(room);
}

}  // namespace

void copy_options(int from, int to) {
  const Result<int> family = family_of(to);
  for (const auto& [level, name] : kSettings) {
    if (level != SOL_SOCKET && family && *family == AF_UNIX) continue;
    std::array<char, sizeof(timeval)> wanted{};
    socklen_t size = sizeof wanted;
    if (!host_call(SYS_getsockopt, from, level, name, &wanted, &size)) continue;
    const auto present = read_option<decltype(wanted)>(to, level, name);
    if (present && *present != wanted)
      host_call(SYS_setsockopt, to, level, name, &wanted, size).ignore_error();
  }
  // The kernel tunes a buffer until it is set, and reports twice what was set.
  const Result<int> set = read_option(from, SOL_SOCKET, SO_BUF_LOCK);
  for (int bit = 1; const auto& [level, name] : kBufferSizes) {
    if (const Result<int> doubled = set && (*set & bit) ? read_option(from, level, name) : Errno{ENOENT}) {
      const int size = *doubled / 2;
      host_call(SYS_setsockopt, to, level, name, &size, sizeof size).ignore_error();
    }
    bit <<= 1;
  }
}

Outcome sys_setsockopt(Thread& thread, GuestFd fd, int level, int name, GuestBytes value, int size) {
  const FileRef socket = TRY(thread.file(fd));
  TRY(require_known_option("setsockopt", *socket, {level, name}));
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
  if (level == SOL_SOCKET && name == SO_PASSCRED) TRY(forestall_autobind(*socket));
  return host_call(SYS_setsockopt, socket->fd(), level, name, value.for_kernel(), size);
}

Outcome sys_getsockopt(Thread& thread, GuestFd fd, int level, int name, GuestBytes value,
                       GuestPtr<int> size) {
  const FileRef socket = TRY(thread.file(fd));
  TRY(require_known_option("getsockopt", *socket, {level, name}));
  if (socket->brokered_peer && level == IPPROTO_TCP && name == TCP_INFO)
    return tell_option(tcp_info{.tcpi_state = TCP_ESTABLISHED}, value, size);
  if (socket->brokered_peer && level != SOL_SOCKET)
    return tell_option<int>(level == IPPROTO_TCP && name == TCP_NODELAY, value, size);
  if (level == SOL_SOCKET && name == SO_DOMAIN && socket->brokered_peer)
    return tell_option<int>(SocketAddress::brokered(socket->brokered_peer).family(), value, size);
  if (level == SOL_SOCKET && name == SO_DOMAIN && is_netlink(*socket))
    return tell_option<int>(AF_NETLINK, value, size);
  if (const auto& state = socket->traits.socket;
      level == SOL_SOCKET && name == SO_ERROR && state && state->pending_connect.is_open()) {
    const int error = TRY(read_option(socket->fd(), level, name));
    state->pending_connect.settle(error);
    return tell_option(error, value, size);
  }
  return host_call(SYS_getsockopt, socket->fd(), level, name, value.for_kernel(), size.for_kernel());
}

}  // namespace cordon::vmm
