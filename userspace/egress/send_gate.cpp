#include "userspace/egress/send_gate.hpp"

#include <sys/socket.h>

namespace cordon::egress {

Violation restricted_violation(std::string operation, std::string target, const Restricted& restricted) {
  Violation violation =
      network_violation(std::move(operation), std::move(target), restricted.rule, restricted.reason);
  violation.trial = restricted.trial;
  return violation;
}

void watch_sends(GuestConnection& connection, SendGate gate) {
  if (!gate) return;
  connection.guest.set_read_check([gate = std::move(gate), outbox = connection.outbox,
                                   guest = connection.guest.fd(), target = connection.destination.text(),
                                   tried = false]() mutable {
    const Restricted restricted = gate();
    if (restricted.rule.empty() || (restricted.trial && std::exchange(tried, true))) return;
    outbox->report(restricted_violation("send", target, restricted));
    if (restricted.trial) return;
    ::shutdown(guest, SHUT_RDWR);
    throw NetworkError(EACCES, "the rule " + restricted.rule + " closed the connection");
  });
}

}  // namespace cordon::egress
