#include "userspace/egress/address_class.hpp"

#include <algorithm>
#include <array>
#include <vector>

namespace cordon::egress {
namespace {

using enum AddressClass;

struct Block {
  policy::Cidr cidr;
  AddressClass kind;
  int ipv4_at = 0;  // if not zero, the byte at which the block's addresses carry an IPv4 address
};

// The first block that holds an address decides.
const std::vector<Block>& blocks() {
  const auto cidr = policy::Cidr::parse;
  static const std::vector<Block> table = {
      {cidr("0.0.0.0/8"), kReserved},  // Linux delivers 0.0.0.0 to this host
      {cidr("10.0.0.0/8"), kPrivate},        {cidr("100.64.0.0/10"), kPrivate},
      {cidr("127.0.0.0/8"), kLoopback},      {cidr("168.63.129.16/32"), kLinkLocal},  // Azure's host agent
      {cidr("169.254.0.0/16"), kLinkLocal},  {cidr("172.16.0.0/12"), kPrivate},
      {cidr("192.0.0.0/24"), kReserved},     {cidr("192.0.2.0/24"), kReserved},
      {cidr("192.88.99.0/24"), kReserved},   {cidr("192.168.0.0/16"), kPrivate},
      {cidr("198.18.0.0/15"), kReserved},    {cidr("198.51.100.0/24"), kReserved},
      {cidr("203.0.113.0/24"), kReserved},   {cidr("224.0.0.0/3"), kReserved},
      {cidr("0.0.0.0/0"), kPublic},          {cidr("::1/128"), kLoopback},
      {cidr("64:ff9b::/96"), kReserved, 12},  // NAT64
      {cidr("2002::/16"), kReserved, 2},      // 6to4
      {cidr("2001::/23"), kReserved},         // includes Teredo
      {cidr("2001:db8::/32"), kReserved},    {cidr("3fff::/20"), kReserved},
      {cidr("2000::/3"), kPublic},           {cidr("fc00::/7"), kPrivate},
      {cidr("fe80::/10"), kLinkLocal},
  };
  return table;
}

}  // namespace

AddressClass classify(const policy::Address& address) {
  for (const Block& block : blocks()) {
    if (!block.cidr.contains(address)) continue;
    if (block.ipv4_at == 0) return block.kind;
    policy::Address inner;
    inner.bytes[10] = inner.bytes[11] = 0xff;
    std::copy_n(address.bytes.begin() + block.ipv4_at, 4, inner.bytes.begin() + 12);
    return classify(inner) == kPublic ? kPublic : block.kind;
  }
  return kReserved;
}

std::string_view describe(AddressClass kind) {
  constexpr std::array kWords = {"public", "loopback", "private", "link-local", "reserved"};
  return kWords.at(static_cast<std::size_t>(kind));
}

}  // namespace cordon::egress
