// Numbers as bytes, the most significant first.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cordon::egress {

inline std::uint32_t read_big_endian(std::string_view bytes) {
  std::uint32_t number = 0;
  for (const unsigned char byte : bytes) number = number << 8 | byte;
  return number;
}

inline std::string big_endian(std::uint64_t number, std::size_t size) {
  std::string bytes;
  while (size-- > 0) bytes += static_cast<char>(number >> 8 * size);
  return bytes;
}

}  // namespace cordon::egress
