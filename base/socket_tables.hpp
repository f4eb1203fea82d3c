// What the kernel lists of the sockets in one network namespace. Asking disturbs none of them.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <string>

#include "base/fd.hpp"

namespace cordon {

// Its methods throw Error.
class SocketTables {
 public:
  // Opens the tables of the namespace that `process` is in now, and keeps to that one.
  explicit SocketTables(const std::string& process = "self");

  // Whether a socket of this type would take what is sent to a local address. IPv4 comes mapped into IPv6.
  bool has_listener(int type, in6_addr address, std::uint16_t port) const;
  // `name` lacks the zero byte that begins it.
  bool has_abstract_name(std::string name) const;
  // The memory of TCP connections that no descriptor leads to: those not yet accepted, and those that were
  // closed with data to send.
  std::uint64_t unowned_bytes() const;

 private:
  std::array<Fd, 2> tcp_, udp_;  // IPv4, then IPv6
  Fd unix_;
};

}  // namespace cordon
