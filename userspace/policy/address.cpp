#include "userspace/policy/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include "base/error.hpp"

namespace cordon::policy {
namespace {

constexpr unsigned kMappedBits = 96;
constexpr std::array<std::uint8_t, 12> kMappedPrefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

// inet_aton takes decimal, octal and hexadecimal parts, and no top-level domain looks like those.
bool is_numeric_label(std::string_view label) {
  if (label.starts_with("0x")) return label.find_first_not_of("0123456789abcdef", 2) == label.npos;
  return label.find_first_not_of("0123456789") == label.npos;
}

const char* host_name_fault(std::string_view name) {
  if (name.empty()) return "it is empty";
  if (name.size() > 253) return "it is longer than 253 characters";
  if (std::ranges::any_of(name, [](unsigned char byte) { return byte >= 0x80; })) {
    return "it is not ASCII; use its xn-- form";
  }
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != name.npos) {
    return "it may hold only letters, digits, '-', '_' and '.'";
  }
  for (;;) {
    const std::string_view label = name.substr(0, name.find('.'));
    if (label.empty()) return "it has an empty label";
    if (label.size() > 63) return "it has a label longer than 63 characters";
    if (label.front() == '-' || label.back() == '-') return "a label starts or ends with '-'";
    if (label.size() == name.size())
      return is_numeric_label(label) ? "it is a number or an address" : nullptr;
    name.remove_prefix(label.size() + 1);
  }
}

}  // namespace

std::optional<HostName> HostName::parse(std::string_view text, std::string* why) {
  if (text.ends_with('.')) text.remove_suffix(1);
  std::string name(text);
  for (char& letter : name) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  const char* fault = host_name_fault(name);
  if (!fault) return HostName(std::move(name));
  if (why) *why = fault;
  return std::nullopt;
}

std::optional<Address> Address::parse(std::string_view text) {
  if (text.find('\0') != text.npos) return std::nullopt;
  const std::string terminated(text);
  Address address;
  if (::inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) return address;
  std::ranges::copy(kMappedPrefix, address.bytes.begin());
  if (::inet_pton(AF_INET, terminated.c_str(), &address.bytes[kMappedPrefix.size()]) == 1) return address;
  return std::nullopt;
}

bool Address::is_ipv4() const {
  return std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), bytes.begin());
}

std::string Address::text() const {
  char buffer[INET6_ADDRSTRLEN];
  if (is_ipv4()) return ::inet_ntop(AF_INET, &bytes[kMappedPrefix.size()], buffer, sizeof buffer);
  return ::inet_ntop(AF_INET6, bytes.data(), buffer, sizeof buffer);
}

Cidr Cidr::parse(std::string_view text) {
  const std::string_view written = text.substr(0, text.find('/'));
  const auto address = Address::parse(written);
  if (!address)
    throw Error("it is not an address range; write one like 10.0.0.0/8, or use `host` for a name");
  Cidr cidr{*address};
  if (written.size() < text.size()) {
    const unsigned implied = written.find(':') == written.npos ? kMappedBits : 0;
    const auto [end, error] = std::from_chars(&text[written.size()] + 1, text.end(), cidr.bits);
    if (error != std::errc() || end != text.end() || cidr.bits > 128 - implied) {
      throw Error("the prefix length must be from 0 to " + std::to_string(128 - implied));
    }
    cidr.bits += implied;
  }
  const Address mask = cidr.mask();
  for (std::size_t i = 0; i < mask.bytes.size(); ++i) cidr.first.bytes[i] &= mask.bytes[i];
  if (cidr.first != *address) {
    throw Error("the address has bits beyond the prefix; write " + cidr.text() + " for the network or " +
                Cidr{*address}.text() + " for the one address");
  }
  return cidr;
}

Address Cidr::mask() const {
  Address mask;
  for (unsigned i = 0; i * 8 < bits; ++i) mask.bytes[i] = 0xff00 >> std::min(bits - i * 8, 8U);
  return mask;
}

Address Cidr::last() const {
  Address last = mask();
  for (std::size_t i = 0; i < last.bytes.size(); ++i) last.bytes[i] = first.bytes[i] | ~last.bytes[i];
  return last;
}

bool Cidr::contains(const Address& address) const { return first <= address && address <= last(); }

std::string Cidr::text() const {
  return first.text() + "/" + std::to_string(first.is_ipv4() ? bits - kMappedBits : bits);
}

HostPattern HostPattern::parse(std::string_view text) {
  const bool wildcard = text.starts_with("*.");
  if (wildcard) text.remove_prefix(2);
  if (Address::parse(text)) throw Error("it is an address; use `cidr` for it");
  if (text.find('*') != text.npos) throw Error("a wildcard must be a whole first label, as in *.example.com");
  if (text.find_first_of(":/") != text.npos) {
    throw Error("write the name alone, with no scheme, port or path; those go in `ports` and `paths`");
  }
  std::string why;
  const auto host = HostName::parse(text, &why);
  if (!host) throw Error(why);
  return {host->text(), wildcard};
}

bool HostPattern::matches(const HostName& host) const {
  const std::string& text = host.text();
  if (!wildcard) return text == name;
  return text.size() > name.size() && text.ends_with(name) && text[text.size() - name.size() - 1] == '.';
}

}  // namespace cordon::policy
