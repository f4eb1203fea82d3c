// Decisions by address.
#include "userspace/policy/ranges.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "bpf/matcher.h"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

using AddressWords = std::array<unsigned, 4>;

struct Range {
  Cidr cidr;
  PortRange ports;
  unsigned rule = CORDON_RULE_DEFAULT_DENY;
  unsigned flags = 0;
};
using Ranges = std::vector<Range>;

void check_range_count(std::size_t count) {
  if (count <= CORDON_MAX_RANGES) return;
  throw InvalidPolicy(
      {{.message = "the cidr rules make more than " + std::to_string(CORDON_MAX_RANGES) + " ranges",
        .suggestion = "use wider prefixes, or port ranges such as \"8000-8100\""}});
}

// Two prefixes either nest or do not meet. The result keeps the rule and flags of `left`.
Ranges intersect(const Ranges& left, const Ranges& right) {
  Ranges both;
  for (const Range& one : left) {
    for (const Range& other : right) {
      const PortRange ports{std::max(one.ports.first, other.ports.first),
                            std::min(one.ports.last, other.ports.last)};
      const auto [wide, tight] =
          std::minmax(one.cidr, other.cidr, [](auto& a, auto& b) { return a.bits < b.bits; });
      if (ports.first > ports.last || !wide.contains(tight.first)) continue;
      both.push_back({tight, ports, one.rule, one.flags});
      check_range_count(both.size());
    }
  }
  return both;
}

// Linux connects to loopback when it is given the unspecified address, so denying one denies the other.
std::vector<Cidr> denied_by(const Cidr& cidr) {
  const auto [loopback, unspecified] =
      cidr.first.is_ipv4() ? std::pair("127.0.0.1", "0.0.0.0") : std::pair("::1", "::");
  if (!cidr.contains(Cidr::parse(loopback).first)) return {cidr};
  return {cidr, Cidr::parse(unspecified)};
}

// The ranges of one address family. A rule for ::/0 says nothing about IPv4, though it spans those addresses.
class FamilyRanges {
 public:
  FamilyRanges(bool ipv4, std::vector<RuleName>& rules) : ipv4_(ipv4), rules_(rules) {}

  // The first match decides. So each ceiling puts what it lets through ahead of what it was given, and marks
  // the latter as refused or watched.
  Ranges build(const std::vector<std::shared_ptr<const Layer>>& layers) {
    Ranges denied;
    Ranges passed;
    bool recording = false;
    for (const auto& layer : layers) {
      if (layer->role == Role::kPolicy)
        append(passed, read(*layer, layer->network_allow, CORDON_RANGE_ALLOW));
      if (layer->role != Role::kTrial) append(denied, read(*layer, layer->network_deny, 0));
      recording |= layer->recording.allowed_access;
    }
    Ranges stopped;
    for (const auto& layer : layers) {
      const bool trial = layer->role == Role::kTrial;
      const unsigned flags = trial ? unsigned{CORDON_RANGE_ALLOW} | CORDON_WATCH : 0;
      if (trial) append(denied, intersect(read(*layer, layer->network_deny, flags), passed));
      if (!layer->bounds() || !layer->network_allow.is_set()) continue;
      Ranges given =
          std::exchange(passed, intersect(passed, read(*layer, layer->network_allow, CORDON_RANGE_ALLOW)));
      const unsigned rule = name(*layer, layer->rule(layer->network_allow));
      for (Range& range : given) range = {range.cidr, range.ports, rule, flags};
      stopped.insert(stopped.begin(), given.begin(), given.end());
    }
    for (Range& range : passed) range.flags |= recording ? CORDON_WATCH : 0;
    append(denied, passed);
    append(denied, stopped);
    return denied;
  }

  static void append(Ranges& ranges, const Ranges& more) {
    ranges.insert(ranges.end(), more.begin(), more.end());
    check_range_count(ranges.size());
  }

 private:
  unsigned name(const Layer& layer, std::string rule) {
    rules_.push_back({std::move(rule), layer.role == Role::kTrial});
    return rules_.size() - 1;
  }

  Ranges read(const Layer& layer, const LocatedList<NetworkRule>& list, unsigned flags) {
    Ranges ranges;
    for (const auto& [rule, at] : list) {
      if (!rule.cidr || rule.cidr->first.is_ipv4() != ipv4_) continue;
      const unsigned id = name(layer, layer.rule(at));
      for (const Cidr& cidr :
           &list == &layer.network_deny ? denied_by(*rule.cidr) : std::vector{*rule.cidr}) {
        for (const PortRange ports : rule.ports) ranges.push_back({cidr, ports, id, flags});
      }
    }
    return ranges;
  }

  bool ipv4_;
  std::vector<RuleName>& rules_;
};

}  // namespace

void compile_ranges(const std::vector<std::shared_ptr<const Layer>>& layers, std::vector<unsigned>& words,
                    std::vector<RuleName>& rules) {
  rules = {{std::string(kDefaultDeny)}, {kUnresolved}, {kSafeguard}};
  Ranges ranges = FamilyRanges(true, rules).build(layers);
  if (const Ranges ipv6 = FamilyRanges(false, rules).build(layers); !ipv6.empty()) {
    ranges.push_back({Cidr::parse("0.0.0.0/0")});
    FamilyRanges::append(ranges, ipv6);
  }
  // With a header of their own, the ranges are tables that the matcher can read without any path rows.
  words.assign(CORDON_BYTE_CLASSES, 0);
  words[CORDON_RANGES] = words.size();
  words[CORDON_RANGE_COUNT] = ranges.size();
  for (const Range& range : ranges) {
    for (const Address& address : {range.cidr.first, range.cidr.mask()}) {
      std::ranges::copy(std::bit_cast<AddressWords>(address.bytes), std::back_inserter(words));
    }
    words.insert(words.end(), {range.ports.first, range.ports.last, range.rule, range.flags});
  }
}

Decision Policy::decide_address(const Address& address, std::uint16_t port) const {
  const cordon_tables tables{range_words_.data(), static_cast<unsigned>(range_words_.size())};
  const cordon_verdict verdict =
      cordon_decide_peer(&tables, std::bit_cast<AddressWords>(address.bytes).data(), port);
  const RuleName& rule = range_rules_[verdict.rule];
  if (rule.trial) return {true, kGranted, rule.name};
  return {verdict.allowed != 0, rule.name};
}

std::optional<std::string> Policy::address_denial(const Address& address, std::uint16_t port) const {
  const auto covers = [&](const Cidr& cidr) { return cidr.covers(address); };
  for (const auto& layer : layers_) {
    if (layer->role == Role::kTrial) continue;
    for (const auto& [rule, at] : layer->network_deny) {
      if (rule.cidr && rule.has_port(port) && std::ranges::any_of(denied_by(*rule.cidr), covers))
        return layer->rule(at);
    }
  }
  return std::nullopt;
}

}  // namespace cordon::policy
