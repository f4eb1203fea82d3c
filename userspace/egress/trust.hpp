#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "userspace/egress/stream.hpp"
#include "userspace/egress/tls.hpp"
#include "userspace/policy/address.hpp"

namespace cordon::egress {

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

}  // namespace cordon::egress
