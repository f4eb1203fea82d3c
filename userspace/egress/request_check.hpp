#pragma once

#include <string>

#include "userspace/egress/dialler.hpp"
#include "userspace/egress/http_wire.hpp"

namespace cordon::egress {

// Throws Refusal unless the request names the destination, and no other host.
void check_host(Head& request, const Destination& destination);

// Applies the `methods` and `paths` of the rules, and makes the request's target the one that was judged.
// Throws Refusal.
policy::RequestDecision check_request(Head& request, const Destination& destination,
                                      const policy::Policy& policy);

// With no query, and cut to a length for a log.
std::string logged_path(const Head& request);

}  // namespace cordon::egress
