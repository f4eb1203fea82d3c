#pragma once

#include <map>
#include <string>
#include <vector>

namespace cordon::egress {

// The [network] table of the service's configuration. It says how hosts are reached, never which.
struct Settings {
  std::string proxy;                  // proxy = "http://[user:password@]host:port"; empty to dial directly
  std::vector<std::string> no_proxy;  // no_proxy = ["name", "*.name"]: hosts that are dialled directly
  std::vector<std::string> ca_files;  // ca_files = ["/path.pem"]: trusted beside the system's authorities
  std::map<std::string, std::vector<std::string>> hosts;  // [network.hosts] "name" = ["address"]: before DNS
};

}  // namespace cordon::egress
