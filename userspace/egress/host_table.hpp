#pragma once

#include <arpa/inet.h>

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "userspace/policy/address.hpp"
#include "vmm/channel/messages.hpp"

namespace cordon::egress {

// The addresses, in host order, that stand for names in one action. They say nothing about the real ones.
class HostTable {
 public:
  static constexpr std::size_t kMaxNames = 4096;
  // The same in every action, so that a configuration file can name it.
  static constexpr std::uint32_t kLocalhost = std::uint32_t{vmm::kBrokeredNetwork} << 24 | 1;

  static std::string text(std::uint32_t address) { return inet_ntoa({htonl(address)}); }

  // Nothing once the table is full.
  std::optional<std::uint32_t> assign(const policy::HostName& host) {
    if (host.text() == "localhost") return kLocalhost;
    if (const auto known = addresses_.find(host); known != addresses_.end()) return known->second;
    if (names_.size() == kMaxNames) return {};
    names_.push_back(host);
    return addresses_[host] = kLocalhost + names_.size();
  }

  std::optional<policy::HostName> find(std::uint32_t address) const {
    if (address == kLocalhost) return policy::HostName::parse("localhost");
    if (address < kLocalhost || address - kLocalhost > names_.size()) return {};
    return names_[address - kLocalhost - 1];
  }

 private:
  std::map<policy::HostName, std::uint32_t> addresses_;
  std::vector<policy::HostName> names_;
};

}  // namespace cordon::egress
