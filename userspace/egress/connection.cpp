#include "userspace/egress/connection.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "userspace/common/text.hpp"
#include "userspace/egress/client_hello.hpp"
#include "userspace/egress/http2_wire.hpp"
#include "userspace/egress/request_check.hpp"

namespace cordon::egress {
namespace {

constexpr char kTlsHandshakeRecord = 0x16;
// Each piece of an opening is read again from the start.
constexpr int kMaxOpeningPieces = 256;
constexpr std::chrono::seconds kHandshakeTimeout{30};

enum class Protocol { kTls, kHttp, kOther };

// These ports are shared between hosts, so what crosses them has to name its host.
bool is_web_port(std::uint16_t port) { return port == 80 || port == 443; }

// Reads, and leaves pending, enough to tell what the guest speaks. Nothing if it closes first.
std::optional<Protocol> identify(GuestConnection& connection) {
  Stream& guest = connection.guest;
  const bool web_only = connection.decision.inspect || is_web_port(connection.destination.port);
  for (int pieces = 0; pieces < kMaxOpeningPieces; ++pieces) {
    if (!guest.fill()) return web_only ? std::nullopt : std::optional(Protocol::kOther);
    const std::string_view bytes = guest.pending();
    // A zero in place of the version is a database's little-endian length.
    if (bytes[0] != kTlsHandshakeRecord || (bytes.size() > 1 && bytes[1] == 0)) {
      const auto is_http = web_only ? std::optional(true) : looks_like_http(bytes);
      if (is_http) return *is_http ? Protocol::kHttp : Protocol::kOther;
      continue;
    }
    std::optional<std::string> name;
    try {
      name = client_hello_name(bytes);
    } catch (const Error& error) {
      throw Refusal(error.what());
    }
    if (!name) continue;
    if (name->empty() || connection.is_destination(*name)) return Protocol::kTls;
    constexpr std::string_view kUnrecognisedNameAlert("\x15\x03\x03\x00\x02\x02\x70", 7);
    const Refusal refusal("the TLS server name is " + shorten(*name, 255));
    connection.report("connect", refusal);
    guest.write(kUnrecognisedNameAlert);
    return {};
  }
  throw Refusal("the first message arrives in too many pieces");
}

// A client may wait for the server's settings before its first request, so the server is dialled at once.
void inspect_http2(GuestConnection& connection) {
  Outbox::Entry entry(*connection.outbox, connection.exchange(connection.guest.encrypted() ? "h2" : "h2c"));
  try {
    connection.route = connection.network->dialler.route(*connection.policy, connection.destination,
                                                         connection.interrupts());
    connection.dial(HttpVersion::k2);
  } catch (const Refusal&) {
    entry.withdraw();
    throw;
  } catch (const Error& error) {
    return entry.update([&](Exchange& exchange) { exchange.error = error.what(); });
  }
  entry.update([&](Exchange& exchange) { connection.note_route(exchange); });
  relay_http2(connection, entry, Http2Start::kPreface);
}

// In HTTP/1, the server is not resolved or dialled until a request has been allowed.
void inspect(GuestConnection& connection) {
  answer_connect(connection.guest.fd(), 0);
  const auto protocol = identify(connection);
  if (!protocol) return;
  if (protocol == Protocol::kTls) {
    try {
      connection.guest.start_tls(connection.authority->impersonate(connection.destination.host));
    } catch (const Error& error) {
      Exchange failed = connection.exchange("tls");
      failed.error = std::string("with the guest: ") + error.what();
      const Outbox::Entry entry(*connection.outbox, failed);
      return;
    }
  }
  opens_as_http2(connection.guest) ? inspect_http2(connection) : relay_http(connection);
}

// Returns the errno for the guest.
int dial_for_tunnel(GuestConnection& connection, Outbox::Entry& entry) {
  try {
    const Dialler& dialler = connection.network->dialler;
    connection.route = dialler.route(*connection.policy, connection.destination, connection.interrupts());
    connection.upstream = dialler.dial(connection.route, connection.destination, connection.interrupts());
    entry.update([&](Exchange& exchange) { connection.note_route(exchange); });
    return 0;
  } catch (const Refusal& refusal) {
    connection.report("connect", refusal);
    entry.withdraw();
    return EACCES;
  } catch (const NetworkError& error) {
    entry.update([&](Exchange& exchange) { exchange.error = error.what(); });
    return error.code;
  }
}

// Whether the server speaks first, as a database's may, so that the guest's opening cannot be waited for. An
// HTTP/2 server does too, but its client does not wait for it.
bool server_greets(GuestConnection& connection) {
  Stream& server = connection.upstream.value().stream;
  if (is_web_port(connection.destination.port)) return false;
  if (server.pending().empty()) {
    if (wait_for({{connection.guest.fd(), POLLIN}, {server.fd(), POLLIN}}, connection.interrupts()) !=
        server.fd())
      return false;
    server.fill();
  }
  return !begins_with_settings(server.pending());
}

void pass_through(GuestConnection& connection) {
  Outbox::Entry entry(*connection.outbox, connection.exchange("tcp"));
  Stream& guest = connection.guest;
  answer_connect(guest.fd(), dial_for_tunnel(connection, entry));
  if (!connection.upstream) return;

  Stream& server = connection.upstream->stream;
  const auto protocol = server_greets(connection) ? Protocol::kOther : identify(connection);
  if (!protocol) return;
  if (protocol == Protocol::kHttp && opens_as_http2(guest)) {
    entry.update([](Exchange& exchange) { exchange.protocol = "h2c"; });
    return relay_http2(connection, entry, Http2Start::kPreface);
  }
  if (protocol == Protocol::kHttp) {
    entry.withdraw();  // each request has its own
    return relay_http(connection);
  }
  if (protocol == Protocol::kTls) entry.update([](Exchange& exchange) { exchange.protocol = "tls"; });
  relay_bytes(guest, server, entry);
}

void copy_bytes(Stream& from, Stream& to, Outbox::Entry& entry, std::uint64_t Exchange::*counter) {
  const auto count = [&](std::size_t size) {
    entry.update([&](Exchange& exchange) { exchange.*counter += size; });
  };
  try {
    do {
      const std::string_view bytes = from.pending();
      count(bytes.size());
      to.write(bytes);
      from.consume(bytes.size());
      if (bytes.size() < Stream::kWorthSplicing) continue;
      from.splice_to(to, UINT64_MAX, count);
      break;
    } while (from.fill());
  } catch (const NetworkError&) {
    shutdown(from.fd(), SHUT_RD);
  }
  to.finish_writing();
}

}  // namespace

Exchange GuestConnection::exchange(std::string protocol) const {
  return {.target = destination.text(), .rule = decision.rule, .protocol = std::move(protocol)};
}

void GuestConnection::note_route(Exchange& exchange) const {
  exchange.address = upstream.value().address;
  exchange.proxied = route.proxied;
}

void GuestConnection::report(const char* operation, const Refusal& refusal) const {
  outbox->report(network_violation(operation, destination.text(), refusal.rule, refusal.what()));
}

std::string GuestConnection::explain(const Refusal& refusal) const {
  return fmt::format("Cordon refused a request to {}: {} ({})", destination.text(), refusal.what(),
                     refusal.rule);
}

AllowedRequest GuestConnection::authorise(Head& request, std::string protocol) const {
  check_host(request, destination);
  AllowedRequest allowed{exchange(std::move(protocol))};
  if (decision.inspect) {
    policy::RequestDecision verdict = check_request(request, destination, *policy);
    allowed.exchange.rule = verdict.rule;
    allowed.secrets = std::move(verdict.secrets);
    if (!verdict.trial_rule.empty() && verdict.trial_rule != decision.trial_rule) {
      Violation trial = network_violation("request", destination.text(), verdict.trial_rule,
                                          shorten(request.method, 32) + ' ' + logged_path(request));
      trial.trial = true;
      outbox->report(std::move(trial));
    }
  }
  allowed.exchange.method = shorten(request.method, 32);
  allowed.exchange.path = logged_path(request);
  return allowed;
}

void GuestConnection::dial(HttpVersion version) {
  Stream& server = upstream.emplace(network->dialler.dial(route, destination, interrupts())).stream;
  if (!guest.encrypted()) return;
  server.set_deadline(after(kHandshakeTimeout));
  server.start_tls(network->trust.verify(destination.host, version));
  server.set_deadline({});
  if (version == HttpVersion::k2 && server.agreed_protocol() != "h2")
    throw NetworkError(EPROTO, "the server does not speak HTTP/2");
}

void answer_connect(int guest, std::int32_t code) {
  send(guest, &code, sizeof code, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void relay_bytes(Stream& guest, Stream& server, Outbox::Entry& entry) {
  const std::jthread download([&] { copy_bytes(server, guest, entry, &Exchange::bytes_received); });
  copy_bytes(guest, server, entry, &Exchange::bytes_sent);
}

void serve(GuestConnection connection) noexcept {
  // OpenSSL writes with write(), which raises SIGPIPE.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  // The more the guest finds waiting, the fewer VM exits it needs.
  const int room = 1 << 20;
  setsockopt(connection.guest.fd(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  try {
    connection.decision.inspect ? inspect(connection) : pass_through(connection);
  } catch (const Refusal& refusal) {
    connection.report("connect", refusal);
  } catch (const std::exception&) {
    // One side has gone, or the host is out of threads or memory. Closing is all that is left to do.
  }
}

}  // namespace cordon::egress
