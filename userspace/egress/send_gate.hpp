// Cuts off a connection that was opened before a restriction came to bind.
#pragma once

#include "userspace/egress/connection.hpp"

namespace cordon::egress {

Violation restricted_violation(std::string operation, std::string target, const Restricted& restricted);

// The gate is asked after each read from the guest. So whatever passes was sent before the label was held.
void watch_sends(GuestConnection& connection, SendGate gate);

}  // namespace cordon::egress
