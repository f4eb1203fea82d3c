#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "userspace/egress/settings.hpp"
#include "userspace/egress/stream.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::egress {

// The policy forbids what the guest tried. what() is the reason.
struct Refusal : Error {
  explicit Refusal(const std::string& reason, std::string rule = std::string(policy::kDefaultDeny))
      : Error(reason), rule(std::move(rule)) {}
  std::string rule;
};

struct Destination {
  policy::HostName host;
  std::uint16_t port;

  std::string text() const { return host.text() + ':' + std::to_string(port); }
};

// Those of a host's addresses that may be dialled. Throws Refusal if there are some and none may.
std::vector<policy::Address> permitted_addresses(const policy::Policy& policy, const Destination& destination,
                                                 std::vector<policy::Address> addresses);

// How a destination will be reached, once checked.
struct Route {
  std::vector<policy::Address> addresses;  // empty when the proxy resolves the name
  bool proxied = false;

  bool is_loopback() const;
};

struct Upstream {
  Stream stream;
  std::string address;
};

// Any thread may use it.
class Dialler {
 public:
  // Throws Error on a bad setting.
  explicit Dialler(const Settings& settings);

  // Resolves the name, once. Throws Refusal or NetworkError.
  Route route(const policy::Policy& policy, const Destination& destination, Interrupts interrupts) const;
  // Never resolves the destination again. Throws NetworkError.
  Upstream dial(const Route& route, const Destination& destination, Interrupts interrupts) const;

 private:
  struct Proxy {
    std::string host;
    std::uint16_t port;
    std::string authorization;
  };

  static Proxy parse_proxy(std::string_view url);
  std::vector<policy::Address> resolve(const std::string& name, Interrupts interrupts) const;
  Stream tunnel_to(const std::string& authority, Interrupts interrupts) const;

  std::optional<Proxy> proxy_;
  bool proxy_resolves_;
  std::vector<policy::HostPattern> no_proxy_;
  std::map<std::string, std::vector<policy::Address>> hosts_;
  Resolver resolver_;
};

}  // namespace cordon::egress
