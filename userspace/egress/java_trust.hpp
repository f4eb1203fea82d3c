#pragma once

#include <string>
#include <string_view>

namespace cordon::egress {

// The certificates in PEM text as a JKS key store, which every Java reads without a password. Throws Error.
std::string java_trust_store(std::string_view pem);

}  // namespace cordon::egress
