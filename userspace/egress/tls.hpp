// What the broker's two ends of TLS share.
#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>

namespace cordon::egress {

enum class HttpVersion { k1, k2 };

// In ALPN's form: each name follows its size.
inline constexpr unsigned char kOnlyHttp2[] = {2, 'h', '2'};

[[noreturn]] void throw_tls_error();

// For a call of OpenSSL's that fails with 0 or null.
template <typename Result>
Result tls_check(Result result) {
  if (!result) throw_tls_error();
  return result;
}

std::shared_ptr<SSL_CTX> new_tls_context(const SSL_METHOD* method);
std::string to_pem(const X509* certificate);

}  // namespace cordon::egress
