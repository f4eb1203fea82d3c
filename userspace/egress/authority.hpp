#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "userspace/egress/stream.hpp"
#include "userspace/policy/address.hpp"

namespace cordon::egress {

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

}  // namespace cordon::egress
