#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace cordon {

struct HostAndPort {
  std::string_view host;  // without brackets
  std::optional<std::uint16_t> port;
  bool bracketed = false;
};

// From "host", "[address]" or either with ":port". Nothing if the port is not a number from 0 to 65535. The
// caller judges the host.
inline std::optional<HostAndPort> split_host_port(std::string_view text) {
  HostAndPort split{text};
  if (const std::size_t colon = text.rfind(':'); colon != text.npos && !text.ends_with(']')) {
    const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), split.port.emplace());
    if (error != std::errc() || end != text.end()) return {};
    split.host = text.substr(0, colon);
  }
  split.bracketed = split.host.starts_with('[') && split.host.ends_with(']');
  if (split.bracketed) split.host = split.host.substr(1, split.host.size() - 2);
  return split;
}

}  // namespace cordon
