// A name that is accepted has one spelling, and libc never reads it as an address.
#include <arpa/inet.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "userspace/policy/address.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace cordon::policy;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (const auto host = HostName::parse(input)) {
    const std::string& name = host->text();
    in_addr address{};
    if (std::strlen(name.c_str()) != name.size() || ::inet_aton(name.c_str(), &address)) std::abort();
    if (HostName::parse(name) != host || !HostPattern::parse(input).matches(*host)) std::abort();
  }
  try {
    const Cidr cidr = Cidr::parse(input);
    if (Cidr::parse(cidr.text()) != cidr || !cidr.contains(cidr.last())) std::abort();
  } catch (const cordon::Error&) {
    return 0;
  }
  return 0;
}
