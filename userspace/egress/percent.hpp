#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace cordon::egress {

// Nothing if a % is not followed by two hexadecimal digits.
inline std::optional<std::string> percent_decode(std::string_view text) {
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%') {
      const char* digits = text.data() + i + 1;
      if (text.size() - i < 3 || std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return {};
      i += 2;
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace cordon::egress
