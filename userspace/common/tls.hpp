#pragma once

#include <utility>

#include <boost/asio/ssl/context.hpp>

#include "userspace/common/http.hpp"

namespace cordon {

// A context for TLS 1.2 and later with the files loaded. Throws Error, naming the file at fault.
boost::asio::ssl::context make_tls_context(const TlsFiles& files);

}  // namespace cordon
