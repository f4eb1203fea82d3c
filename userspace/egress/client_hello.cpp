#include "userspace/egress/client_hello.hpp"

#include <openssl/err.h>

#include "userspace/egress/stream.hpp"
#include "userspace/egress/tls.hpp"

namespace cordon::egress {
namespace {

// A list of one name: its size (2 bytes), the name's type (1) and size (2), and the name.
int note_server_name(SSL* ssl, int* /*alert*/, void* /*argument*/) {
  auto& name = *static_cast<std::optional<std::string>*>(SSL_get_app_data(ssl));
  const unsigned char* list = nullptr;
  std::size_t size = 0;
  if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &list, &size)) {
    name.emplace();
  } else if (size > 5 && list[0] * 256U + list[1] == size - 2 && list[2] == TLSEXT_NAMETYPE_host_name &&
             list[3] * 256U + list[4] == size - 5) {
    name.emplace(list + 5, list + size);
  }
  return SSL_CLIENT_HELLO_ERROR;
}

}  // namespace

// OpenSSL reads the bytes as a server would, however they are split into records, and stops at the name.
std::optional<std::string> client_hello_name(std::string_view bytes) {
  static SSL_CTX* const context = [] {
    SSL_CTX* reader = tls_check(SSL_CTX_new(TLS_server_method()));
    SSL_CTX_set_client_hello_cb(reader, note_server_name, nullptr);
    return reader;
  }();
  const Ssl ssl(tls_check(SSL_new(context)));
  BIO* input = tls_check(BIO_new_mem_buf(bytes.data(), bytes.size()));
  BIO_set_mem_eof_return(input, -1);
  SSL_set_bio(ssl.get(), input, BIO_new(BIO_s_null()));
  std::optional<std::string> name;
  SSL_set_app_data(ssl.get(), &name);
  const int outcome = SSL_get_error(ssl.get(), SSL_accept(ssl.get()));
  ERR_clear_error();
  if (!name && outcome != SSL_ERROR_WANT_READ) throw Error("the TLS ClientHello is malformed");
  return name;
}

}  // namespace cordon::egress
