#include "vmm/linux/sockets/socket_address.hpp"

#include <arpa/inet.h>
#include <sys/un.h>

#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/cell.hpp"

namespace cordon::vmm {
namespace {

constexpr std::size_t kPathOffset = offsetof(sockaddr_un, sun_path);

template <typename Specific>
Specific view_as(const sockaddr_storage& storage) {
  Specific specific;
  std::memcpy(&specific, &storage, sizeof specific);
  return specific;
}

template <typename Specific>
SocketAddress holding(const Specific& specific, std::size_t size) {
  SocketAddress address{.size = static_cast<socklen_t>(size)};
  std::memcpy(&address.storage, &specific, sizeof specific);
  return address;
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

SocketAddress SocketAddress::unix_path(const std::string& path) {
  sockaddr_un address{AF_UNIX};
  const std::size_t length = path.copy(address.sun_path, sizeof address.sun_path);
  return holding(address, kPathOffset + length);
}

SocketAddress SocketAddress::brokered(std::uint64_t peer) {
  return holding(sockaddr_in{AF_INET, htons(peer & 0xffff), {htonl(peer >> 16)}}, sizeof(sockaddr_in));
}

Outcome SocketAddress::write(GuestBytes to, GuestPtr<int> capacity) const {
  // Sockets are bound by their path from the root of the private file system.
  SocketAddress shown = *this;
  if (family() == AF_UNIX && !path().empty()) shown = unix_path("/" + path() + '\0');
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

std::string SocketAddress::text() const {
  if (family() == AF_UNIX) {
    const auto address = view_as<sockaddr_un>(storage);
    if (!path().empty()) return path();
    return "@" +
           std::string(address.sun_path + 1, std::max<std::size_t>(size, kPathOffset + 1) - kPathOffset - 1);
  }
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

Outcome reach_peer(Thread& thread, cordon_operation operation, const SocketAddress& peer,
                   const std::function<Outcome(const SocketAddress&)>& call) {
  if (peer.as_brokered() || !cell.started) return Errno{ENETUNREACH};
  if (peer.is_internet()) {
    const in6_addr address = peer.host();
    const Decision decision{operation, cordon_decide_peer(&cell.tables, address.s6_addr32, peer.port()),
                            peer.text()};
    return attempt(decision, [&] { return call(peer); });
  }
  // UDP would take an address of no family for IPv4.
  if (peer.family() != AF_UNIX) return Errno{EAFNOSUPPORT};
  if (peer.path().empty()) return attempt(refusal(operation, peer.text()), [&] { return call(peer); });

  const Location location =
      TRY(resolve(thread, GuestFd::kWorkingDirectory, peer.path(), operation, Follow::kAlways));
  return attempt(decide_unix_socket(operation, location), [&]() -> Outcome {
    const Fd socket_file = TRY(location.open(O_PATH));
    return call(SocketAddress::unix_path(pinned_path(socket_file.get())));
  });
}

}  // namespace cordon::vmm
