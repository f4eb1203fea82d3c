// The binary form of anything that lists its fields with CORDON_FIELDS. Both ends come from one build.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/fd.hpp"

namespace cordon::vmm {

struct Packet {
  std::string bytes;
  std::vector<Fd> fds;
};

template <typename T>
concept HasFields = requires(T value) {
  value.fields();
};

class Encoder {
 public:
  // Takes the descriptors out of `value`.
  template <typename T>
  static Packet encode(T& value) {
    Encoder encoder;
    encoder.put(value);
    return std::move(encoder.packet_);
  }

 private:
  template <typename T>
  void put(T& value) {
    if constexpr (HasFields<T>) {
      std::apply([&](auto&... field) { (put(field), ...); }, value.fields());
    } else {
      static_assert(std::is_trivially_copyable_v<T>);
      packet_.bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }
  void put_size(std::uint32_t size) { put(size); }
  void put(std::string& text) {
    put_size(text.size());
    packet_.bytes += text;
  }
  void put(Fd& fd) {
    put_size(fd ? 1 : 0);
    if (fd) packet_.fds.push_back(std::move(fd));
  }
  template <typename T>
  void put(std::vector<T>& items) {
    put_size(items.size());
    for (T& item : items) put(item);
  }
  template <typename... Ts>
  void put(std::variant<Ts...>& choice) {
    put_size(choice.index());
    std::visit([&](auto& chosen) { put(chosen); }, choice);
  }

  Packet packet_;
};

// Safe on any bytes: it throws Error, and allocates in proportion to the packet.
class Decoder {
 public:
  template <typename T>
  static T decode(std::string_view bytes, std::vector<Fd> fds = {}) {
    Decoder decoder(bytes, std::move(fds));
    T value{};
    decoder.get(value);
    require(decoder.rest_.empty() && decoder.next_fd_ == decoder.fds_.size());
    return value;
  }

 private:
  Decoder(std::string_view bytes, std::vector<Fd> fds) : rest_(bytes), fds_(std::move(fds)) {}

  static void require(bool holds) {
    if (!holds) throw Error("a message between the controller and a cell is malformed");
  }
  std::string_view take(std::size_t size) {
    require(size <= rest_.size());
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  template <typename T>
  void get(T& value) {
    if constexpr (HasFields<T>) {
      std::apply([&](auto&... field) { (get(field), ...); }, value.fields());
    } else {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    }
  }
  std::uint32_t get_size() {
    std::uint32_t size = 0;
    get(size);
    return size;
  }
  void get(bool& flag) { flag = take(1)[0] != 0; }
  void get(std::string& text) { text = take(get_size()); }
  void get(Fd& fd) {
    if (get_size() == 0) return;
    require(next_fd_ < fds_.size());
    fd = std::move(fds_[next_fd_++]);
  }
  template <typename T>
  void get(std::vector<T>& items) {
    for (std::uint32_t left = get_size(); left > 0; --left) get(items.emplace_back());
  }
  template <typename... Ts>
  void get(std::variant<Ts...>& choice) {
    const std::uint32_t index = get_size();
    require(index < sizeof...(Ts));
    std::uint32_t candidate = 0;
    ((candidate++ == index ? get(choice.template emplace<Ts>()) : void()), ...);
  }

  std::string_view rest_;
  std::vector<Fd> fds_;
  std::size_t next_fd_ = 0;
};

}  // namespace cordon::vmm
