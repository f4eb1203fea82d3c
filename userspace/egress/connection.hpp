// One connection from a guest, on a thread of its own.
#pragma once

#include <memory>
#include <optional>

#include "userspace/egress/authority.hpp"
#include "userspace/egress/dialler.hpp"
#include "userspace/egress/http_wire.hpp"
#include "userspace/egress/outbox.hpp"
#include "userspace/egress/trust.hpp"

namespace cordon::egress {

// The service's settings, ready for use.
struct Network {
  explicit Network(const Settings& settings) : dialler(settings), trust(settings.ca_files) {}
  Dialler dialler;
  Trust trust;
};

struct AllowedRequest {
  Exchange exchange;
  std::vector<policy::Secret> secrets;
};

struct GuestConnection {
  std::shared_ptr<const policy::Policy> policy;
  std::shared_ptr<Network> network;
  std::shared_ptr<Authority> authority;  // only if decision.inspect
  std::shared_ptr<Outbox> outbox;
  Destination destination;
  policy::HostDecision decision;  // it allows the destination
  Stream guest;
  Route route;
  std::optional<Upstream> upstream;

  Interrupts interrupts() const { return {outbox->ended(), guest.fd()}; }
  bool is_destination(std::string_view name) const {
    return policy::HostName::parse(name) == destination.host;
  }
  Exchange exchange(std::string protocol) const;
  void note_route(Exchange& exchange) const;
  void report(const char* operation, const Refusal& refusal) const;
  // What the guest is told of a refused request.
  std::string explain(const Refusal& refusal) const;

  // Throws Refusal. The request's path may change to the one that was judged.
  AllowedRequest authorise(Head& request, std::string protocol) const;
  // Sets `upstream` by way of `route`, with TLS if the guest's is ended here. Throws NetworkError.
  void dial(HttpVersion version);
};

// Tells a connecting guest how it went: an errno, or 0.
void answer_connect(int guest, std::int32_t code);

// Returns when the connection or the action has ended.
void serve(GuestConnection connection) noexcept;

// Checks and forwards requests until either side closes.
void relay_http(GuestConnection& connection);

enum class Http2Start { kPreface, kUpgrade };
// The same for HTTP/2, once the server is dialled. `entry` is the connection's own.
void relay_http2(GuestConnection& connection, Outbox::Entry& entry, Http2Start start);

// Copies bytes both ways, unread, until both sides have closed.
void relay_bytes(Stream& guest, Stream& server, Outbox::Entry& entry);

}  // namespace cordon::egress
