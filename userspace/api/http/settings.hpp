#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "userspace/common/http.hpp"
#include "userspace/controller/caller.hpp"

namespace cordon::api {

// One [[http.clients]] entry. It has a token, a certificate, or both, and then has to show both.
struct RemoteClientSettings {
  std::string name;
  std::string profile;
  std::string token_file;
  std::string certificate;    // a common name
  controller::Caller caller;  // whose file rights its actions have
};

// The [http] table of the service's configuration.
struct HttpSettings {
  std::string listen;  // empty when the remote API is off
  TlsFiles tls;
  std::size_t request_bytes = 16 << 20;
  std::chrono::milliseconds request_timeout{30'000};
  std::vector<RemoteClientSettings> clients;
};

}  // namespace cordon::api
