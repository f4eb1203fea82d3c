#pragma once

#include <strings.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace cordon {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

// The first header of that name, in any case.
inline std::optional<std::string> find_header(const HttpHeaders& headers, const char* name) {
  for (const auto& [key, value] : headers)
    if (strcasecmp(key.c_str(), name) == 0) return value;
  return {};
}

struct HttpResponse {
  int status = 0;
  HttpHeaders headers;
  std::string body;
};

// PEM files for one end of a TLS connection.
struct TlsFiles {
  std::string ca_file;    // whom to trust; a client without one trusts the system's authorities
  std::string cert_file;  // this end's certificate chain
  std::string key_file;
  bool operator==(const TlsFiles&) const = default;
};

}  // namespace cordon
