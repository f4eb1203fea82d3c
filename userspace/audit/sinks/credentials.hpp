// The files that hold a sink's secrets. Each is read when it is needed, so replacing it is all that an
// expired secret takes.
#pragma once

#include <string>
#include <string_view>

#include "userspace/audit/config.hpp"

namespace cordon::audit {

bool is_header_value(std::string_view text);

// These throw Error, which never quotes the file.
std::string read_token(const std::string& path);
std::string read_header_value(const std::string& path);
// "user:password", or empty if the proxy takes none.
std::string read_credentials(const SinkProxy& proxy);

// An IPv6 address gets its brackets.
std::string authority_of(const std::string& host, const std::string& port);

}  // namespace cordon::audit
