// Decisions by host name.
#include <algorithm>
#include <functional>

#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

// The first of a layer's rules for `host` that `fits` accepts.
const Located<NetworkRule>* find_host_rule(const LocatedList<NetworkRule>& rules, const HostName& host,
                                           const std::function<bool(const NetworkRule&)>& fits) {
  for (const auto& rule : rules) {
    if (rule.value.host && rule.value.host->matches(host) && fits(rule.value)) return &rule;
  }
  return nullptr;
}

// A grant has to fit, and so does a rule of each ceiling that has network.allow.
Decision decide_by_host(const Policy& policy, const HostName& host,
                        const std::function<bool(const NetworkRule&)>& fits) {
  Decision decision;
  std::string refusal;
  for (const auto& layer : policy.layers()) {
    std::string& objection = layer->role == Role::kTrial ? decision.trial_rule : refusal;
    if (const auto* denial = find_host_rule(layer->network_deny, host, fits)) {
      if (layer->role != Role::kTrial) return {false, layer->rule(denial->at)};
      if (objection.empty()) objection = layer->rule(denial->at);
    }
    const auto* rule = find_host_rule(layer->network_allow, host, fits);
    if (layer->bounds()) {
      if (!rule && layer->network_allow.is_set() && objection.empty())
        objection = layer->rule(layer->network_allow);
    } else if (rule && !decision.allowed) {
      decision.allowed = true;
      decision.rule = layer->rule(rule->at);
    }
  }
  if (!decision.allowed) return {};
  return refusal.empty() ? decision : Decision{false, refusal};
}

}  // namespace

bool Policy::has_host_rules() const {
  return std::ranges::any_of(layers_, [](const auto& layer) {
    return !layer->bounds() && std::ranges::any_of(layer->network_allow, [](const auto& rule) {
      return rule.value.host.has_value();
    });
  });
}

Decision Policy::decide_name(const HostName& host) const {
  // A verdict can change only where some rule's ports start or end.
  std::vector<std::uint16_t> ports;
  for (const auto& layer : layers_) {
    for (const auto* rules : {&layer->network_allow, &layer->network_deny}) {
      for (const auto& [rule, at] : *rules) {
        if (!rule.host || !rule.host->matches(host)) continue;
        for (const PortRange range : rule.ports)
          ports.insert(ports.end(), {range.first, std::uint16_t(range.last + 1)});
      }
    }
  }
  Decision best;
  for (const std::uint16_t port : ports) {
    Decision decision =
        decide_by_host(*this, host, [&](const NetworkRule& rule) { return rule.has_port(port); });
    if (decision.allowed && decision.trial_rule.empty()) return decision;
    if (decision.allowed || best.rule == kDefaultDeny) best = std::move(decision);
  }
  return best;
}

HostDecision Policy::decide_host(const HostName& host, std::uint16_t port) const {
  HostDecision decision{
      decide_by_host(*this, host, [&](const NetworkRule& rule) { return rule.has_port(port); })};
  if (!decision.allowed) return decision;
  const auto is_open = [&](const NetworkRule& rule) {
    return rule.has_port(port) && !rule.methods.is_set() && !rule.paths.is_set();
  };
  // A trial never makes the broker end TLS, since that could change what an action sees.
  const Decision uninspected = decide_by_host(*this, host, is_open);
  decision.inspect = !uninspected.allowed;
  for (const auto& layer : layers_) {
    const auto has_secret = [&](const NetworkRule& rule) { return rule.has_port(port) && rule.secret; };
    if (!layer->bounds() && find_host_rule(layer->network_allow, host, has_secret)) decision.inspect = true;
  }
  if (!decision.inspect && decision.trial_rule.empty()) decision.blind_trial_rule = uninspected.trial_rule;
  return decision;
}

RequestDecision Policy::decide_request(const HostName& host, std::uint16_t port, std::string_view method,
                                       std::string_view path) const {
  const auto fits = [&](const NetworkRule& rule) { return rule.has_port(port) && rule.fits(method, path); };
  RequestDecision decision{decide_by_host(*this, host, fits)};
  if (!decision.allowed) return decision;
  for (const auto& layer : layers_) {
    if (layer->bounds()) continue;
    for (const auto& [rule, at] : layer->network_allow) {
      if (!rule.secret || !rule.host || !rule.host->matches(host) || !fits(rule)) continue;
      const Secret& secret = *rule.secret;
      const auto is_taken = [&](const Secret& other) { return same_header(other.header, secret.header); };
      if (std::ranges::none_of(decision.secrets, is_taken)) decision.secrets.push_back(secret);
    }
  }
  return decision;
}

}  // namespace cordon::policy
