// The server's side of glibc's nscd protocol: one request and one reply on each connection. A "not found"
// from here is final, so a guest reads no /etc/passwd or /etc/hosts and sends no DNS.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace cordon::egress {

// What one guest can look up. Addresses are IPv4, in host order.
struct Directory {
  uid_t uid = 0;
  gid_t gid = 0;
  std::function<std::optional<std::uint32_t>(std::string_view name)> address_of;
  std::function<std::optional<std::string>(std::uint32_t address)> name_of;
};

inline constexpr std::size_t kMaxNameRequest = 12 + 1024;

// Nothing while the request is incomplete. An empty reply declines it.
std::optional<std::string> answer_name_request(std::string_view request, const Directory& directory);

}  // namespace cordon::egress
