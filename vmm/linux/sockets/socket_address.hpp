// Socket addresses on their way from the guest to the host, and back.
#pragma once

#include <sys/socket.h>

#include "vmm/linux/access/decision.hpp"
#include "vmm/linux/files/resolver.hpp"

namespace cordon::vmm {

// Set in OpenFile::brokered_peer for an IPv6 socket, which sees its peer's address mapped.
inline constexpr std::uint64_t kPeerIsMapped = std::uint64_t{1} << 48;

// The cell's own copy, so that what the policy judges is what the kernel gets.
struct SocketAddress {
  static Result<SocketAddress> read(GuestBytes from, int size);
  // `call` is getsockname or getpeername.
  static Result<SocketAddress> of(int socket, long call);
  template <typename Specific>
  static SocketAddress holding(const Specific& specific, std::size_t size) {
    SocketAddress address{.size = static_cast<socklen_t>(size)};
    std::memcpy(&address.storage, &specific, sizeof specific);
    return address;
  }
  static SocketAddress unix_path(const std::string& path);
  // From OpenFile::brokered_peer.
  static SocketAddress brokered(std::uint64_t peer);

  // As accept and its kin do: as much as fits, and the full size.
  Outcome write(GuestBytes to, GuestPtr<int> capacity) const;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  bool is_internet() const { return family() == AF_INET || family() == AF_INET6; }
  // For an internet address. IPv4 comes mapped into IPv6.
  in6_addr host() const;
  std::uint16_t port() const;
  // Whether it is a loopback address, or the unspecified one.
  bool is_local() const;
  SocketAddress with_port(std::uint16_t port) const;
  // The same family and port, at 127.0.0.1.
  SocketAddress at_loopback() const;
  // Address and port, if this is an address that the egress broker gave out. Otherwise 0.
  std::uint64_t as_brokered() const;
  bool is_brokered_localhost() const;
  // For a Unix address. Empty if it is abstract or unnamed.
  std::string path() const;
  // For one with no path: what follows the zero byte.
  std::string abstract_name() const;
  std::string text() const;

  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
};

// Connects or sends on a host socket.
using PeerCall = std::function<Outcome(int socket, const SocketAddress& peer)>;

// Asks the policy about connecting or sending to `peer`, and makes the call with a socket and an address fit
// for the host.
Outcome reach_peer(Thread& thread, const FileRef& socket, cordon_operation operation,
                   const SocketAddress& peer, const PeerCall& call);

// Whether a Unix socket may be at this place: only among the action's own files.
Decision decide_unix_socket(cordon_operation operation, const Location& location);

}  // namespace cordon::vmm
