#include "userspace/egress/trust.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <cstdlib>

#include "userspace/egress/java_trust.hpp"

namespace cordon::egress {
namespace {

// Only the certificates: a key that shares their file must not reach a guest.
std::vector<std::shared_ptr<X509>> from_pem(std::string_view text) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> bio(tls_check(BIO_new_mem_buf(text.data(), text.size())),
                                                      BIO_free);
  std::vector<std::shared_ptr<X509>> certificates;
  while (X509* next = PEM_read_bio_X509(bio.get(), nullptr, nullptr, nullptr))
    certificates.emplace_back(next, X509_free);
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) certificates.clear();
  ERR_clear_error();
  return certificates;
}

// Parsing the system's 140 certificates would cost more than most actions do, so they are copied as text.
std::string certificate_blocks(std::string_view text) {
  constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE-----", kEnd = "-----END CERTIFICATE-----";
  std::string blocks;
  for (std::size_t begin = 0, end = 0; (begin = text.find(kBegin, end)) != text.npos;) {
    end = text.find(kEnd, begin);
    if (end != text.npos) blocks.append(text, begin, end - begin).append(kEnd).append("\n");
  }
  return blocks;
}

}  // namespace

TrustFiles::TrustFiles(std::string pem)
    : pem_(std::move(pem)), pem_file_(sealed_memory_file("authorities", pem_)) {}

Fd TrustFiles::java() const {
  if (!java_file_) java_file_ = sealed_memory_file("authorities", java_trust_store(pem_));
  return duplicate(java_file_.get());
}

Trust::Trust(const std::vector<std::string>& ca_files) {
  for (const std::string& file : ca_files) {
    const auto certificates = from_pem(read_file(file));
    if (certificates.empty()) throw Error("network.ca_files: " + file + " is not a list of PEM certificates");
    for (const auto& certificate : certificates) private_pem_ += to_pem(certificate.get());
  }
}

const TrustFiles& Trust::bundle(const std::string& first) {
  const char* chosen = std::getenv(X509_get_default_cert_file_env());
  const std::string file = chosen ? chosen : X509_get_default_cert_file();
  std::error_code missing;
  const auto changed = std::filesystem::last_write_time(file, missing);
  if (std::exchange(system_changed_, changed) != changed) bundles_.clear();
  if (const auto made = bundles_.find(first); made != bundles_.end()) return made->second;
  const std::string system = missing ? "" : certificate_blocks(read_file(file));
  return bundles_.try_emplace(first, first + private_pem_ + system).first->second;
}

Ssl Trust::verify(const policy::HostName& host, HttpVersion version) {
  std::call_once(loaded_, [this] {
    context_ = new_tls_context(TLS_client_method());
    SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
    // An intermediate that is trusted needs no root above it.
    X509_STORE_set_flags(SSL_CTX_get_cert_store(context_.get()), X509_V_FLAG_PARTIAL_CHAIN);
    tls_check(SSL_CTX_set_default_verify_paths(context_.get()));
    for (const auto& certificate : from_pem(private_pem_))
      tls_check(X509_STORE_add_cert(SSL_CTX_get_cert_store(context_.get()), certificate.get()));
  });
  Ssl ssl(tls_check(SSL_new(context_.get())));
  SSL_set_hostflags(ssl.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  tls_check(SSL_set1_host(ssl.get(), host.text().c_str()));
  tls_check(SSL_set_tlsext_host_name(ssl.get(), host.text().c_str()));
  if (version == HttpVersion::k2)
    tls_check(SSL_set_alpn_protos(ssl.get(), kOnlyHttp2, sizeof kOnlyHttp2) == 0);
  SSL_set_connect_state(ssl.get());
  return ssl;
}

}  // namespace cordon::egress
