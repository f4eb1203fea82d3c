#include "vmm/linux/sockets/socket_address.hpp"

#include <arpa/inet.h>
#include <sys/un.h>

#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/sockets/abstract_names.hpp"
#include "vmm/linux/sockets/loopback.hpp"
#include "vmm/linux/sockets/socket_options.hpp"

namespace cordon::vmm {
namespace {

constexpr std::size_t kPathOffset = offsetof(sockaddr_un, sun_path);

template <typename Specific>
Specific view_as(const sockaddr_storage& storage) {
  Specific specific;
  std::memcpy(&specific, &storage, sizeof specific);
  return specific;
}

// The host's abstract names are refused, and reported if something has them.
Outcome reach_abstract_name(int socket, cordon_operation operation, const SocketAddress& peer,
                            const PeerCall& call) {
  const Outcome outcome = call(socket, abstract_name_file(TRY(type_of(socket)), peer));
  if (outcome.error() != ENOENT && outcome.error() != ECONNREFUSED) return outcome;
  if (!host_has_abstract_name(peer)) return Errno{ECONNREFUSED};
  return attempt(refusal(operation, peer.text()), [&] { return call(socket, peer); });
}

}  // namespace

Result<SocketAddress> SocketAddress::read(GuestBytes from, int size) {
  if (size < 0 || static_cast<std::size_t>(size) > sizeof storage) return Errno{EINVAL};
  SocketAddress address{.size = static_cast<socklen_t>(size)};
  if (size && !GuestMemory::read(from.address, &address.storage, size)) return Errno{EFAULT};
  const std::size_t smallest = address.family() == AF_INET    ? sizeof(sockaddr_in)
                               : address.family() == AF_INET6 ? offsetof(sockaddr_in6, sin6_scope_id)
                                                              : sizeof(sa_family_t);
  if (address.size < smallest || (address.family() == AF_UNIX && address.size > sizeof(sockaddr_un)))
    return Errno{EINVAL};
  return address;
}

Result<SocketAddress> SocketAddress::of(int socket, long call) {
  SocketAddress address;
  TRY(host_call(call, socket, address.get(), &address.size));
  return address;
}

SocketAddress SocketAddress::unix_path(const std::string& path) {
  sockaddr_un address{AF_UNIX};
  const std::size_t length = path.copy(address.sun_path, sizeof address.sun_path);
  return holding(address, kPathOffset + length);
}

SocketAddress SocketAddress::brokered(std::uint64_t peer) {
  const std::uint16_t port = htons(peer & 0xffff);
  const SocketAddress ipv4 = holding(sockaddr_in{AF_INET, port, {htonl(peer >> 16)}}, sizeof(sockaddr_in));
  if (!(peer & kPeerIsMapped)) return ipv4;
  return holding(sockaddr_in6{AF_INET6, port, 0, ipv4.host()}, sizeof(sockaddr_in6));
}

Outcome SocketAddress::write(GuestBytes to, GuestPtr<int> capacity) const {
  // Sockets are bound by their path from the root of the private file system.
  SocketAddress shown = *this;
  if (family() == AF_UNIX && !path().empty())
    shown = abstract_name_of(*this).value_or(unix_path("/" + path() + '\0'));
  const int room = TRY(capacity.read());
  if (room < 0) return Errno{EINVAL};
  TRY(to.write(reinterpret_cast<const char*>(&shown.storage), std::min<std::size_t>(room, shown.size)));
  return capacity.write(shown.size);
}

in6_addr SocketAddress::host() const {
  if (family() == AF_INET6) return view_as<sockaddr_in6>(storage).sin6_addr;
  in6_addr mapped{};
  mapped.s6_addr32[2] = htonl(0xffff);
  mapped.s6_addr32[3] = view_as<sockaddr_in>(storage).sin_addr.s_addr;
  return mapped;
}

std::uint16_t SocketAddress::port() const { return ntohs(view_as<sockaddr_in>(storage).sin_port); }

bool SocketAddress::is_local() const {
  const in6_addr address = host();
  if (!is_internet()) return false;
  if (IN6_IS_ADDR_V4MAPPED(&address)) return address.s6_addr[12] == IN_LOOPBACKNET || !address.s6_addr32[3];
  return IN6_IS_ADDR_LOOPBACK(&address) || IN6_IS_ADDR_UNSPECIFIED(&address);
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const {
  auto address = view_as<sockaddr_in6>(storage);
  address.sin6_port = htons(port);
  return holding(address, size);
}

SocketAddress SocketAddress::at_loopback() const {
  const SocketAddress ipv4 = holding(sockaddr_in{AF_INET, htons(port()), {htonl(INADDR_LOOPBACK)}}, size);
  return family() == AF_INET ? ipv4 : holding(sockaddr_in6{AF_INET6, htons(port()), 0, ipv4.host()}, size);
}

bool SocketAddress::is_brokered_localhost() const {
  return as_brokered() >> 16 == (std::uint64_t{kBrokeredNetwork} << 24 | 1);
}

std::uint64_t SocketAddress::as_brokered() const {
  const in6_addr address = host();
  if (!is_internet() || !IN6_IS_ADDR_V4MAPPED(&address) || address.s6_addr[12] != kBrokeredNetwork) return 0;
  return std::uint64_t{ntohl(address.s6_addr32[3])} << 16 | port();
}

std::string SocketAddress::path() const {
  const auto address = view_as<sockaddr_un>(storage);
  return {address.sun_path,
          ::strnlen(address.sun_path, std::min(size - kPathOffset, sizeof address.sun_path))};
}

std::string SocketAddress::abstract_name() const {
  const auto address = view_as<sockaddr_un>(storage);
  return {address.sun_path + 1, std::max<std::size_t>(size, kPathOffset + 1) - kPathOffset - 1};
}

std::string SocketAddress::text() const {
  if (family() == AF_UNIX) return path().empty() ? "@" + abstract_name() : path();
  if (!is_internet()) return "family " + std::to_string(family());
  const in6_addr address = host();
  const bool mapped = IN6_IS_ADDR_V4MAPPED(&address);
  char name[INET6_ADDRSTRLEN];
  ::inet_ntop(mapped ? AF_INET : AF_INET6, address.s6_addr + (mapped ? 12 : 0), name, sizeof name);
  return (mapped ? name : "[" + std::string(name) + "]") + ":" + std::to_string(port());
}

Decision decide_unix_socket(cordon_operation operation, const Location& location) {
  if (!location.is_private || location.read_only) return refusal(operation, location.real);
  return decide_file(operation, location);
}

Outcome reach_peer(Thread& thread, const FileRef& socket, cordon_operation operation,
                   const SocketAddress& peer, const PeerCall& call) {
  if (!cell.started) return Errno{ENETUNREACH};
  if (peer.as_brokered()) {
    const std::optional<SocketAddress> server = own_server_at(TRY(type_of(socket->fd())), peer);
    return server ? reach_internet(thread, socket, operation, *server, call) : Errno{ENETUNREACH};
  }
  if (peer.is_internet()) return reach_internet(thread, socket, operation, peer, call);
  // UDP would take an address of no family for IPv4.
  if (peer.family() != AF_UNIX) return Errno{EAFNOSUPPORT};
  if (peer.path().empty()) return reach_abstract_name(socket->fd(), operation, peer, call);

  const Location location =
      TRY(resolve(thread, GuestFd::kWorkingDirectory, peer.path(), operation, Follow::kAlways));
  return attempt(decide_unix_socket(operation, location), [&]() -> Outcome {
    const Fd socket_file = TRY(location.open(O_PATH));
    return call(socket->fd(), SocketAddress::unix_path(pinned_path(socket_file.get())));
  });
}

}  // namespace cordon::vmm
