#include "userspace/egress/request_check.hpp"

#include <algorithm>

#include "userspace/common/host_port.hpp"
#include "userspace/common/text.hpp"
#include "userspace/egress/request_path.hpp"

namespace cordon::egress {
namespace {

// Frameworks let these replace the method, path or host that was judged.
constexpr const char* kOverridingHeaders[] = {
    "X-HTTP-Method-Override", "X-HTTP-Method",    "X-Method-Override", "X-Original-URL",
    "X-Rewrite-URL",          "X-Forwarded-Host", "Forwarded",
};

void check_overrides(const Head& request) {
  for (auto [name, value] : request.headers) {
    std::ranges::replace(name, '_', '-');  // CGI reads the two alike
    for (const char* overriding : kOverridingHeaders) {
      if (strcasecmp(name.c_str(), overriding) == 0)
        throw Refusal(std::string("the header ") + overriding + " could change what the request means");
    }
  }
}

}  // namespace

void check_host(Head& request, const Destination& destination) {
  if (request.method == "CONNECT" || !(request.target.starts_with('/') || request.target == "*"))
    throw Refusal("the request's target is not a path, as if for a proxy");
  if (request.version == 10 && request.count("Host") == 0)
    request.headers.emplace_back("Host", destination.text());
  if (request.count("Host") != 1) throw Refusal("the request does not have exactly one Host header");
  const std::string host = find_header(request.headers, "Host").value_or("");
  const auto named = split_host_port(host);
  if (!named || named->bracketed || policy::HostName::parse(named->host) != destination.host ||
      named->port.value_or(destination.port) != destination.port)
    throw Refusal("the Host header is " + shorten(host, 255));
}

policy::RequestDecision check_request(Head& request, const Destination& destination,
                                      const policy::Policy& policy) {
  check_overrides(request);
  const std::string subject = shorten(request.method, 32) + ' ' + logged_path(request);
  // An ambiguous path is judged as the empty one, which passes only where no rule cares about paths.
  RequestPath path = normalise_path(request.target);
  policy::RequestDecision decision =
      policy.decide_request(destination.host, destination.port, request.method, path.decoded);
  if (decision.allowed && path.decoded_but_slashes != path.decoded) {
    const policy::RequestDecision other =
        policy.decide_request(destination.host, destination.port, request.method, path.decoded_but_slashes);
    if (!other.allowed)
      throw Refusal(subject + " is not allowed where an encoded slash is part of a name", other.rule);
    std::erase_if(decision.secrets,
                  [&](const auto& secret) { return !std::ranges::count(other.secrets, secret); });
    if (decision.trial_rule.empty()) decision.trial_rule = other.trial_rule;
  }
  if (!decision.allowed) {
    throw Refusal(subject + (path.ambiguity.empty() ? " is not allowed" : " is ambiguous: " + path.ambiguity),
                  decision.rule);
  }
  if (!decision.secrets.empty() &&
      (strcasecmp(request.method.c_str(), "TRACE") == 0 || strcasecmp(request.method.c_str(), "TRACK") == 0))
    throw Refusal(subject + " would send the secret back", decision.rule);
  if (path.ambiguity.empty()) request.target = std::move(path.target);
  return decision;
}

std::string logged_path(const Head& request) {
  return shorten(std::string_view(request.target).substr(0, request.target.find('?')), 1024);
}

}  // namespace cordon::egress
