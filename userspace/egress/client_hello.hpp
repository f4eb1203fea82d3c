#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cordon::egress {

// The server name in the ClientHello that `bytes` begin with; empty if it has none, and nothing while it is
// incomplete. Throws Error if it is malformed.
std::optional<std::string> client_hello_name(std::string_view bytes);

}  // namespace cordon::egress
