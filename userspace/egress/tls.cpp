#include "userspace/egress/tls.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/error.hpp"

namespace cordon::egress {

void throw_tls_error() {
  const char* cause = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  throw Error(std::string("cannot set up TLS: ") + (cause ? cause : "OpenSSL gave no reason"));
}

std::shared_ptr<SSL_CTX> new_tls_context(const SSL_METHOD* method) {
  std::shared_ptr<SSL_CTX> context(tls_check(SSL_CTX_new(method)), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // HTTP's own framing shows a cut message, and many peers close without saying so.
  SSL_CTX_set_options(context.get(),
                      SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  return context;
}

std::string to_pem(const X509* certificate) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> bio(tls_check(BIO_new(BIO_s_mem())), BIO_free);
  tls_check(PEM_write_bio_X509(bio.get(), certificate));
  char* data = nullptr;
  const std::size_t size = BIO_get_mem_data(bio.get(), &data);
  return {data, size};
}

}  // namespace cordon::egress
