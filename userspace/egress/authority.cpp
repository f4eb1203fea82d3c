#include "userspace/egress/authority.hpp"

#include <openssl/x509v3.h>

#include <vector>

#include "userspace/egress/tls.hpp"

namespace cordon::egress {
namespace {

constexpr long kDay = 24 * 60 * 60;
constexpr long kCertificateLife = 3650 * kDay;  // the keys die with the process
constexpr std::size_t kMaxIssued = 1024;

using Extension = std::pair<int, std::string>;

std::shared_ptr<EVP_PKEY> new_key() { return {tls_check(EVP_EC_gen("P-256")), EVP_PKEY_free}; }

// With no issuer, the certificate is its own.
std::shared_ptr<X509> issue(const char* organisation, EVP_PKEY* key, X509* issuer, EVP_PKEY* issuer_key,
                            std::vector<Extension> extensions) {
  std::shared_ptr<X509> owner(tls_check(X509_new()), X509_free);
  X509* certificate = owner.get();
  if (!issuer) issuer = certificate;
  const std::unique_ptr<BIGNUM, decltype(&BN_free)> serial(tls_check(BN_new()), BN_free);
  tls_check(BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY));
  tls_check(BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)));
  tls_check(X509_set_version(certificate, X509_VERSION_3));
  tls_check(X509_gmtime_adj(X509_getm_notBefore(certificate), -kDay));
  tls_check(X509_gmtime_adj(X509_getm_notAfter(certificate), kCertificateLife));
  tls_check(X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "O", MBSTRING_ASC,
                                       reinterpret_cast<const unsigned char*>(organisation), -1, -1, 0));
  tls_check(X509_set_issuer_name(certificate, X509_get_subject_name(issuer)));
  tls_check(X509_set_pubkey(certificate, key));

  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  extensions.emplace_back(NID_authority_key_identifier, "keyid:always");
  for (const auto& [id, value] : extensions) {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
        tls_check(X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str())), X509_EXTENSION_free);
    tls_check(X509_add_ext(certificate, extension.get(), -1));
  }
  tls_check(X509_sign(certificate, issuer_key, EVP_sha256()));
  return owner;
}

// HTTP/2 is for clients that offer nothing older, as gRPC's do, since only HTTP/1 can carry a secret.
int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* size,
                    const unsigned char* offered, unsigned offered_size, void* /*argument*/) {
  bool has_http2 = false;
  for (unsigned at = 0; at < offered_size; at += 1 + offered[at]) {
    const std::string_view name(reinterpret_cast<const char*>(offered + at + 1), offered[at]);
    if (name.starts_with("http/1.")) return SSL_TLSEXT_ERR_NOACK;
    has_http2 = has_http2 || name == "h2";
  }
  *chosen = kOnlyHttp2 + 1;
  *size = kOnlyHttp2[0];
  return has_http2 ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

}  // namespace

Authority::Authority()
    : key_(new_key()),
      host_key_(new_key()),
      certificate_(issue("Cordon egress authority", key_.get(), nullptr, key_.get(),
                         {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                          {NID_key_usage, "critical,keyCertSign,cRLSign"}})),
      context_(new_tls_context(TLS_server_method())),
      pem_(to_pem(certificate_.get())) {
  SSL_CTX_set_alpn_select_cb(context_.get(), choose_protocol, nullptr);
}

std::shared_ptr<X509> Authority::certificate_for(const policy::HostName& host) {
  const std::lock_guard lock(mutex_);
  if (issued_.size() >= kMaxIssued) issued_.clear();
  auto& issued = issued_[host];
  if (!issued) {
    issued = issue("Cordon egress broker", host_key_.get(), certificate_.get(), key_.get(),
                   {{NID_subject_alt_name, "DNS:" + host.text()},
                    {NID_basic_constraints, "critical,CA:FALSE"},
                    {NID_key_usage, "critical,digitalSignature"},
                    {NID_ext_key_usage, "serverAuth"}});
  }
  return issued;
}

Ssl Authority::impersonate(const policy::HostName& host) {
  Ssl ssl(tls_check(SSL_new(context_.get())));
  tls_check(SSL_use_cert_and_key(ssl.get(), certificate_for(host).get(), host_key_.get(), nullptr, 1));
  SSL_set_accept_state(ssl.get());
  return ssl;
}

}  // namespace cordon::egress
