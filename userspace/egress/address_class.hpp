#pragma once

#include <string_view>

#include "userspace/policy/address.hpp"

namespace cordon::egress {

enum class AddressClass { kPublic, kLoopback, kPrivate, kLinkLocal, kReserved };

// An IPv6 address that carries an IPv4 one is public only if that one is.
AddressClass classify(const policy::Address& address);
std::string_view describe(AddressClass kind);

}  // namespace cordon::egress
