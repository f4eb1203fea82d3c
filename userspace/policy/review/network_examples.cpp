#include "userspace/policy/review/network_examples.hpp"

#include <set>

#include "userspace/policy/review/explore.hpp"

namespace cordon::policy {
namespace {

// Between two of these, no rule starts or ends.
std::set<std::uint16_t> boundary_ports(const NetworkRules& rules) {
  std::set<std::uint16_t> ports{1};
  for (const NetworkRule* rule : rules) {
    for (const PortRange range : rule->ports)
      ports.insert({range.first, static_cast<std::uint16_t>(range.last + 1)});
  }
  ports.erase(0);
  return ports;
}

std::set<Address> boundary_addresses(const NetworkRules& rules) {
  std::set<Address> addresses;
  const auto add = [&](const Cidr& cidr) {
    Address past = cidr.last();
    for (auto byte = past.bytes.rbegin(); byte != past.bytes.rend() && ++*byte == 0;) ++byte;
    addresses.insert({cidr.first, past});
  };
  for (const NetworkRule* rule : rules) {
    if (rule->cidr) add(*rule->cidr);
  }
  // The compiler gives these ranges of their own.
  for (const char* special : {"0.0.0.0/0", "0.0.0.0", "::"}) add(Cidr::parse(special));
  return addresses;
}

// Each name that a rule has, and one beneath each wildcard that no other rule names.
std::set<HostName> distinguishing_hosts(const NetworkRules& rules) {
  std::set<std::string> named;
  for (const NetworkRule* rule : rules) {
    if (rule->host) named.insert(rule->host->name);
  }
  std::set<HostName> hosts;
  for (const NetworkRule* rule : rules) {
    if (!rule->host) continue;
    std::string name = rule->host->name;
    for (int i = 0; rule->host->wildcard && named.contains(name); ++i) {
      name = "x" + (i ? std::to_string(i) : "") + "." + rule->host->name;
    }
    if (const auto host = HostName::parse(name)) hosts.insert(*host);
  }
  return hosts;
}

std::set<std::string> distinguishing_methods(const NetworkRules& rules) {
  std::set<std::string> methods;
  for (const NetworkRule* rule : rules) {
    for (const auto& method : rule->methods) methods.insert(method.value);
  }
  for (const char* other : {"GET", "POST", "PUT", "DELETE", "PATCH", "other"}) {
    if (methods.insert(other).second) break;
  }
  return methods;
}

// The rules that deny loopback bind this address too.
bool is_unspecified(const Address& address) {
  static const Address ipv4 = Cidr::parse("0.0.0.0").first;
  return address == Address() || address == ipv4;
}

bool is_about(const NetworkRule& rule, const Peer& peer) {
  return (rule.cidr && peer.address && rule.cidr->contains(*peer.address)) ||
         (rule.host && peer.host && rule.host->matches(*peer.host));
}

}  // namespace

std::vector<Peer> distinguishing_peers(const NetworkRules& rules, const NetworkRule* within) {
  std::vector<Peer> peers;
  const auto add_ports = [&](Peer peer, bool heed_all) {
    if (within && !is_about(*within, peer)) return;
    NetworkRules relevant = rules;
    std::erase_if(relevant, [&](const NetworkRule* rule) { return !heed_all && !is_about(*rule, peer); });
    for (const std::uint16_t port : boundary_ports(relevant)) {
      peer.port = port;
      if (!within || within->has_port(port)) peers.push_back(peer);
    }
  };
  for (const Address& address : boundary_addresses(rules))
    add_ports({.address = address}, is_unspecified(address));
  for (const HostName& host : distinguishing_hosts(rules)) add_ports({.host = host}, false);
  return peers;
}

bool may_meet(const NetworkRule& one, const NetworkRule& other) {
  if (one.host && other.host)
    return one.host->name.ends_with(other.host->name) || other.host->name.ends_with(one.host->name);
  if (!one.cidr || !other.cidr) return false;
  return one.cidr->contains(other.cidr->first) || other.cidr->contains(one.cidr->first) ||
         is_unspecified(one.cidr->first) || is_unspecified(other.cidr->first);
}

NetworkRules rules_for(NetworkRules rules, const Peer& peer) {
  std::erase_if(
      rules, [&](const NetworkRule* rule) { return !is_about(*rule, peer) || !rule->has_port(peer.port); });
  return rules;
}

std::vector<std::pair<std::string, std::string>> distinguishing_requests(const NetworkRules& rules) {
  std::vector<Pattern> patterns;
  for (unsigned mark = 0; mark < rules.size(); ++mark) {
    for (const auto& path : rules[mark]->paths) patterns.push_back({&path.value, mark, true});
  }
  const std::vector<std::string> paths = distinguishing_paths(patterns);
  std::vector<std::pair<std::string, std::string>> requests;
  for (const std::string& method : distinguishing_methods(rules)) {
    for (const std::string& path : paths) requests.emplace_back(method, path);
  }
  return requests;
}

}  // namespace cordon::policy
