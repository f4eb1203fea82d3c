#pragma once

#include <emmintrin.h>

#include <bit>
#include <cstring>
#include <string_view>

namespace cordon {

// How many bytes come before the first that `stops` picks. It is called with an unsigned char and with a
// vector of sixteen, so it must join its comparisons with | and &.
template <typename Stops>
std::size_t run_length(std::string_view bytes, Stops stops) {
  using Block = unsigned char __attribute__((vector_size(16)));
  std::size_t at = 0;
  for (Block block; at + sizeof block <= bytes.size(); at += sizeof block) {
    std::memcpy(&block, bytes.data() + at, sizeof block);
    if (const unsigned picked = _mm_movemask_epi8(reinterpret_cast<__m128i>(stops(block))))
      return at + std::countr_zero(picked);
  }
  while (at < bytes.size() && !stops(static_cast<unsigned char>(bytes[at]))) ++at;
  return at;
}

inline constexpr auto kUnprintable = [](auto byte) { return (byte < ' ') | (byte > '~'); };
inline constexpr auto kEscapedInJson = [](auto byte) {
  return (byte < ' ') | (byte == '"') | (byte == '\\');
};

}  // namespace cordon
