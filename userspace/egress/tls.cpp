#include "userspace/egress/tls.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstdlib>
#include <span>
#include <vector>

#include "userspace/egress/java_trust.hpp"

namespace cordon::egress {
namespace {

constexpr long kDay = 24 * 60 * 60;
constexpr long kCertificateLife = 3650 * kDay;  // the keys die with the process
constexpr std::size_t kMaxIssued = 1024;

using Extension = std::pair<int, std::string>;
using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

template <typename Result>
Result tls_check(Result result) {
  if (result) return result;
  const char* cause = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  throw Error(std::string("cannot set up TLS: ") + (cause ? cause : "OpenSSL gave no reason"));
}

std::shared_ptr<EVP_PKEY> new_key() { return {tls_check(EVP_EC_gen("P-256")), EVP_PKEY_free}; }

std::shared_ptr<SSL_CTX> new_context(const SSL_METHOD* method) {
  std::shared_ptr<SSL_CTX> context(tls_check(SSL_CTX_new(method)), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // HTTP's own framing shows a cut message, and many peers close without saying so.
  SSL_CTX_set_options(context.get(),
                      SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  return context;
}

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

std::string to_pem(const X509* certificate) {
  const Bio bio(tls_check(BIO_new(BIO_s_mem())), BIO_free);
  tls_check(PEM_write_bio_X509(bio.get(), certificate));
  char* data = nullptr;
  const std::size_t size = BIO_get_mem_data(bio.get(), &data);
  return {data, size};
}

// Only the certificates: a key that shares their file must not reach a guest.
std::vector<std::shared_ptr<X509>> from_pem(std::string_view text) {
  const Bio bio(tls_check(BIO_new_mem_buf(text.data(), text.size())), BIO_free);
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

// In ALPN's form: each name follows its size.
constexpr unsigned char kOnlyHttp2[] = {2, 'h', '2'};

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
      context_(new_context(TLS_server_method())),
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
    context_ = new_context(TLS_client_method());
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
