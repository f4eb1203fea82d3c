#include "userspace/policy/citation.hpp"

#include <algorithm>

#include "userspace/common/host_port.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

bool is_about_peer(const NetworkRule& rule, std::string_view target) {
  const auto peer = split_host_port(target);
  if (!peer || (peer->port && !rule.has_port(*peer->port))) return false;
  if (const auto address = Address::parse(peer->host)) return rule.cidr && rule.cidr->covers(*address);
  const auto name = HostName::parse(peer->host);
  return name && rule.host && rule.host->matches(*name);
}

// The expired entry of `layer` for lack of which the operation was refused.
std::optional<SourcePosition> missed_entry(const Layer& layer, const Violation& violation) {
  const auto is_bound = [&](const auto&... lists) { return ((violation.rule == layer.rule(lists)) || ...); };
  if (layer.bounds()
          ? !is_bound(layer.read, layer.write, layer.exec_allow, layer.network_allow, layer.tools_allow)
          : violation.rule != kDefaultDeny) {
    return std::nullopt;
  }
  std::optional<SourcePosition> found;
  const auto search = [&](const auto& list, const auto& is_about_it) {
    for (const auto& [rule, at] : list) {
      if (!found && is_about_it(rule)) found = at;
    }
  };
  const Layer& expired = *layer.expired;
  const std::string& target = violation.target;
  const std::string& operation = violation.operation;
  if (violation.kind == "tool") {
    for (const auto* list : {&expired.tools_allow, &expired.tools_ask})
      search(*list, [&](const Wildcard& name) { return name.matches(target); });
  } else if (violation.kind == "network") {
    search(expired.network_allow, [&](const NetworkRule& rule) { return is_about_peer(rule, target); });
  } else {
    const auto covers = [&](const Glob& glob) { return glob.variable.empty() && glob.covers(target); };
    const bool reads =
        operation == "read" || operation == "list" || operation == "stat" || operation == "getxattr";
    if (reads) search(expired.read, covers);
    if (reads || violation.kind == "exec") search(expired.exec_allow, covers);
    if (violation.kind != "file") return found;
    search(expired.write, covers);
    search(expired.mounts, [&](const MountRule& mount) {
      return (reads || mount.writable) &&
             (is_within(target, mount.host) || (!mount.guest.empty() && is_within(target, mount.guest)));
    });
  }
  return found;
}

}  // namespace

Citation cite(const Policy& policy, const Violation& violation) {
  if (const NotedRule* rule = policy.find_noted(violation.rule, violation.trial))
    return {rule->note->reason, rule->note->owner};
  for (const auto& layer : policy.layers()) {
    if (!layer->expired) continue;
    const auto at = missed_entry(*layer, violation);
    if (!at) continue;
    // A mount may have ended with a ceiling's bound.
    const RuleNote* note = layer->note(*at);
    if (note && note->expires && *note->expires <= policy.occasion().time)
      return {expired_text(*layer, *at), note->owner};
  }
  return {};
}

std::string expired_text(const Layer& layer, SourcePosition at) {
  return "the grant " + layer.rule(at) + " expired on " +
         expiry_text(layer.note(at)->expires.value_or(Time()));
}

}  // namespace cordon::policy
