#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/egress/stream.hpp"
#include "userspace/policy/address.hpp"

namespace cordon::egress {

enum class HttpVersion { k1, k2 };

// The certificate authority that only guests trust. Its key never leaves memory. Any thread may use it.
class Authority {
 public:
  Authority();

  const std::string& certificate_pem() const { return pem_; }
  // The server's end of a guest's connection to `host`.
  Ssl impersonate(const policy::HostName& host);

 private:
  std::shared_ptr<X509> certificate_for(const policy::HostName& host);

  std::shared_ptr<EVP_PKEY> key_;
  std::shared_ptr<EVP_PKEY> host_key_;
  std::shared_ptr<X509> certificate_;
  std::shared_ptr<SSL_CTX> context_;
  std::string pem_;
  std::mutex mutex_;
  std::map<policy::HostName, std::shared_ptr<X509>> issued_;
};

// Some authorities as sealed files, in the forms that clients read.
class TrustFiles {
 public:
  explicit TrustFiles(std::string pem);

  Fd pem() const { return duplicate(pem_file_.get()); }
  // Made on first use.
  Fd java() const;

 private:
  std::string pem_;
  Fd pem_file_;
  mutable Fd java_file_;
};

// The authorities that real servers are verified against. Any thread may use it.
class Trust {
 public:
  // Throws Error if a file holds no certificate.
  explicit Trust(const std::vector<std::string>& ca_files);

  // `first`, the private authorities and the system's. For one thread only.
  const TrustFiles& bundle(const std::string& first);
  // The client's end of a connection that succeeds only if the server is `host`.
  Ssl verify(const policy::HostName& host, HttpVersion version);

 private:
  std::string private_pem_;
  std::filesystem::file_time_type system_changed_;
  std::map<std::string, TrustFiles> bundles_;  // by `first`
  std::once_flag loaded_;
  std::shared_ptr<SSL_CTX> context_;
};

// The server name in the ClientHello that `bytes` begin with; empty if it has none, and nothing while it is
// incomplete. Throws Error if it is malformed.
std::optional<std::string> client_hello_name(std::string_view bytes);

}  // namespace cordon::egress
