// The name server that guests ask (RFC 1035). It has no upstream: every answer comes from the Directory.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace cordon::egress {

// What one guest can look up. Addresses are IPv4, in host order.
struct Directory {
  // `name` is the guest's text, with \DDD for a dot, a backslash or an unprintable byte within a label.
  std::function<std::optional<std::uint32_t>(std::string_view name)> address_of;
  std::function<std::optional<std::string>(std::uint32_t address)> name_of;
};

// The reply to one datagram, or nothing for one that is no query. It always fits in 512 bytes.
std::optional<std::string> answer_name_query(std::string_view query, const Directory& directory);

}  // namespace cordon::egress
