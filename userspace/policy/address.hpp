// Host names and addresses, each parsed once and strictly, so that checker and dialler read them alike.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cordon::policy {

// A DNS name in lower-case ASCII with no dot at the end. It is never a number that a resolver reads as an
// address.
class HostName {
 public:
  // On failure, sets `*why` to the cause.
  static std::optional<HostName> parse(std::string_view text, std::string* why = nullptr);

  const std::string& text() const { return text_; }
  auto operator<=>(const HostName&) const = default;

 private:
  explicit HostName(std::string text) : text_(std::move(text)) {}
  std::string text_;
};

// IPv6 in network order, with IPv4 as ::ffff:a.b.c.d.
struct Address {
  std::array<std::uint8_t, 16> bytes{};

  static std::optional<Address> parse(std::string_view text);
  bool is_ipv4() const;
  std::string text() const;
  auto operator<=>(const Address&) const = default;
};

struct Cidr {
  Address first;
  unsigned bits = 128;  // of the IPv6 form

  // Throws Error.
  static Cidr parse(std::string_view text);
  bool contains(const Address& address) const;
  // As a rule means it: ::/0 says nothing about IPv4, though it spans those addresses.
  bool covers(const Address& address) const {
    return first.is_ipv4() == address.is_ipv4() && contains(address);
  }
  Address mask() const;
  Address last() const;
  std::string text() const;
  auto operator<=>(const Cidr&) const = default;
};

// A host name, or "*." and a name, which matches every name beneath that one and not the name itself.
struct HostPattern {
  std::string name;
  bool wildcard = false;

  // Throws Error.
  static HostPattern parse(std::string_view text);
  bool matches(const HostName& host) const;
  std::string text() const { return wildcard ? "*." + name : name; }
};

}  // namespace cordon::policy
