#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace cordon::egress {

// A name's addresses, as text; none if it has none. It may block, and is called on many threads.
using Resolver = std::function<std::vector<std::string>(const std::string& name)>;
std::vector<std::string> resolve_with_system(const std::string& name);

// The [network] table of the service's configuration. It says how hosts are reached, never which.
struct Settings {
  std::string proxy;                  // "http://[user:password@]host:port"; empty to dial directly
  bool proxy_resolves = false;        // give the proxy names, and trust it to keep them off private networks
  std::vector<std::string> no_proxy;  // "name" or "*.name": hosts that are dialled directly
  std::vector<std::string> ca_files;  // trusted beside the system's authorities
  std::map<std::string, std::vector<std::string>> hosts;  // addresses by name, used before the resolver
  Resolver resolver = resolve_with_system;
};

}  // namespace cordon::egress
