#pragma once

#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace cordon::vmm {

// What an action's processes know in common of its private loopback.
class LoopbackUse {
 public:
  // A port that it has bound there, though perhaps no longer.
  bool has_used(int type, std::uint16_t port) const { return ports_[word(type, port)] >> port % 64 & 1; }
  void note_use(int type, std::uint16_t port) { ports_[word(type, port)] |= std::uint64_t{1} << port % 64; }

  std::atomic<std::uint64_t> namespace_cookie;  // 0 until it has a socket there

 private:
  static constexpr std::size_t kWordsPerType = 65536 / 64;
  static std::size_t word(int type, std::uint16_t port) {
    return (type == SOCK_STREAM ? 0 : kWordsPerType) + port / 64;
  }

  std::array<std::atomic<std::uint64_t>, 2 * kWordsPerType> ports_;
};

}  // namespace cordon::vmm
