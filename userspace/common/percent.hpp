#pragma once

#include <cctype>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace cordon {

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

// For a URI. Slashes stay as they are.
inline std::string percent_encode_path(std::string_view path) {
  constexpr std::string_view kPlain = "/-._~", kDigits = "0123456789ABCDEF";
  std::string text;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalnum(byte) || kPlain.find(letter) != kPlain.npos) {
      text += letter;
    } else {
      text += {'%', kDigits[byte >> 4], kDigits[byte & 0xf]};
    }
  }
  return text;
}

}  // namespace cordon
