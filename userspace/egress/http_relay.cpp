#include <fmt/core.h>

#include "userspace/common/text.hpp"
#include "userspace/egress/connection.hpp"
#include "userspace/egress/request_check.hpp"
#include "userspace/egress/secret.hpp"

namespace cordon::egress {
namespace {

// Marks the broker's own answers, as "refused" or "failed". A server cannot send it.
constexpr const char* kBrokerHeader = "Cordon-Broker";
constexpr const char* kHopHeaders[] = {"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization",
                                       "TE",         "Trailer",    "Upgrade",          "HTTP2-Settings",
                                       "Expect",     kBrokerHeader};
constexpr std::chrono::seconds kHandshakeTimeout{30};
constexpr std::chrono::seconds kLinger{5};
constexpr int kMaxInterimResponses = 1000;

bool header_is(const Head& head, const char* name, const char* value) {
  return strcasecmp(find_header(head.headers, name).value_or("").c_str(), value) == 0;
}

bool is_compressed(const Head& head) {
  return head.count("Content-Encoding") > 1 ||
         !(header_is(head, "Content-Encoding", "") || header_is(head, "Content-Encoding", "identity"));
}

void set_hop_headers(Head& head, bool keep_alive, bool websocket) {
  for (const char* name : kHopHeaders) head.erase(name);
  if (websocket) {
    head.headers.insert(head.headers.end(), {{"Connection", "Upgrade"}, {"Upgrade", "websocket"}});
  } else if (!keep_alive) {
    head.headers.emplace_back("Connection", "close");
  }
}

void write_piece(Stream& to, std::string_view piece, bool chunked) {
  if (piece.empty()) return;
  chunked ? to.write(fmt::format("{:x}\r\n{}\r\n", piece.size(), piece)) : to.write(piece);
}

// One request and its response.
class Transaction {
 public:
  explicit Transaction(GuestConnection& connection) : connection_(connection), guest_(connection.guest) {}

  // Returns whether the guest may send another.
  bool run() {
    try {
      MessageReader request(guest_, MessageReader::kRequest);
      authorise(request.head());
      connect();
      send(request);
      return respond(request);
    } catch (const Refusal& refusal) {
      refuse(403, "Forbidden", refusal);
    } catch (const MalformedMessage& error) {
      awaiting_server_ ? fail(error) : refuse(400, "Bad Request", Refusal(error.what()));
    } catch (const Error& error) {
      fail(error);
    }
    return false;
  }

 private:
  Stream& server() { return connection_.upstream.value().stream; }

  void authorise(Head& request) {
    check_host(request, connection_.destination);
    Exchange exchange = connection_.exchange(guest_.encrypted() ? "https" : "http");
    if (connection_.decision.inspect) {
      policy::RequestDecision decision = check_request(request, connection_.destination, *connection_.policy);
      exchange.rule = decision.rule;
      secrets_ = std::move(decision.secrets);
      if (!decision.trial_rule.empty() && decision.trial_rule != connection_.decision.trial_rule) {
        Violation trial = network_violation("request", connection_.destination.text(), decision.trial_rule,
                                            shorten(request.method, 32) + ' ' + logged_path(request));
        trial.trial = true;
        connection_.outbox->report(std::move(trial));
      }
    }
    exchange.method = shorten(request.method, 32);
    exchange.path = logged_path(request);
    entry_.emplace(*connection_.outbox, std::move(exchange));
  }

  void connect() {
    awaiting_server_ = true;
    GuestConnection& c = connection_;
    if (c.upstream && !server().idle()) c.upstream.reset();
    if (!c.upstream) c.route = c.network->dialler.route(*c.policy, c.destination, c.interrupts());
    if (!secrets_.empty() && !guest_.encrypted() && !c.route.is_loopback())
      throw Refusal("a secret is sent only over TLS; use https", c.decision.rule);
    if (!c.upstream) {
      c.upstream = c.network->dialler.dial(c.route, c.destination, c.interrupts());
      if (guest_.encrypted()) {
        server().set_deadline(after(kHandshakeTimeout));
        server().start_tls(c.network->trust.verify(c.destination.host));
        server().set_deadline({});
      }
    }
    note([&](Exchange& exchange) { c.note_route(exchange); });
  }

  void add_secrets(Head& request) {
    for (const policy::Secret& secret : secrets_) {
      std::string value = read_secret(secret.file);
      mask_.add(value);
      request.erase(secret.header.c_str());
      request.headers.emplace_back(secret.header, std::move(value));
      note([&](Exchange& exchange) {
        exchange.secret += (exchange.secret.empty() ? "" : ", ") + secret.header;
      });
    }
    if (mask_.empty()) return;
    request.erase("Accept-Encoding");  // the mask cannot see into a compressed body
    request.headers.emplace_back("Accept-Encoding", "identity");
  }

  void send(MessageReader& request) {
    Head& head = request.head();
    const bool inspect = connection_.decision.inspect;
    const bool expects_continue = header_is(head, "Expect", "100-continue");
    // Nothing can be checked after an upgrade, so an inspected request is sent without one.
    websocket_ = !inspect && header_is(head, "Upgrade", "websocket");
    // A server that ignored the body would read it as further requests, which nobody has checked.
    reuse_server_ = head.version == 11 && (request.done() || !inspect);
    set_hop_headers(head, reuse_server_, websocket_);
    note([size = serialise(head).size()](Exchange& exchange) { exchange.bytes_sent = size; });
    add_secrets(head);
    server().write(serialise(head));
    if (request.done()) return;

    if (expects_continue) guest_.write(serialise({.status = 100, .reason = "Continue"}));
    for (bool server_listens = true; !request.done();) {
      awaiting_server_ = false;
      const std::string_view piece = request.read_body();
      awaiting_server_ = true;
      if (!server_listens) continue;
      note([&](Exchange& exchange) { exchange.bytes_sent += piece.size(); });
      try {
        write_piece(server(), piece, request.chunked());
        if (request.done() && request.chunked()) server().write("0\r\n\r\n");
      } catch (const NetworkError& error) {
        if (error.code == ECANCELED) throw;
        server_listens = reuse_server_ = false;  // it may have said why before it closed
      }
    }
  }

  bool respond(MessageReader& request) {
    const auto kind =
        request.head().method == "HEAD" ? MessageReader::kBodilessResponse : MessageReader::kResponse;
    std::optional<MessageReader> response;
    int heads = 0;
    do {
      if (++heads > kMaxInterimResponses) throw Error("the server sends only interim responses");
      response.emplace(server(), kind);
    } while (response->head().status < 200 && response->head().status != 101);

    Head& head = response->head();
    const bool upgraded = head.status == 101;
    if (upgraded && !websocket_) throw Error("the server switched protocols unasked");
    if (!mask_.empty() && !response->done() && is_compressed(head))
      throw Error("the server compressed its response unasked, so it cannot be searched for the secret");
    const bool framed = response->done() || response->chunked() || head.count("Content-Length") > 0;
    const bool keep_guest = request.head().version == 11 && request.keep_alive() && framed;
    head.version = 11;
    set_hop_headers(head, keep_guest, upgraded);
    std::string text = serialise(head);
    mask_.apply(text);
    note([&](Exchange& exchange) {
      exchange.status = head.status;
      exchange.bytes_received = text.size();
    });
    responding_ = true;
    guest_.write(text);
    if (upgraded) {
      relay_bytes(guest_, server(), entry_.value());
      return false;
    }

    const auto count = [&](std::size_t size) {
      note([&](Exchange& exchange) { exchange.bytes_received += size; });
    };
    while (!response->done()) {
      const std::string_view piece = response->read_body();
      count(piece.size());
      write_piece(guest_, mask_.filter(piece, response->done()), response->chunked());
      if (mask_.empty()) response->splice_body(guest_, count);
      if (response->done() && response->chunked()) guest_.write("0\r\n\r\n");
    }
    if (!reuse_server_ || !response->keep_alive()) connection_.upstream.reset();
    if (!keep_guest) guest_.finish_writing();
    return keep_guest;
  }

  void refuse(unsigned status, const char* reason, const Refusal& refusal) {
    connection_.report("request", refusal);
    if (entry_ && awaiting_server_) entry_->withdraw();  // refused before anything was sent
    answer(status, reason, "refused",
           fmt::format("Cordon refused a request to {}: {} ({})", connection_.destination.text(),
                       refusal.what(), refusal.rule));
  }

  void fail(const Error& error) {
    note([&](Exchange& exchange) { exchange.error = error.what(); });
    if (responding_) return;
    answer(502, "Bad Gateway", "failed",
           fmt::format("Cordon could not complete a request to {}: {}", connection_.destination.text(),
                       error.what()));
  }

  void answer(unsigned status, const char* reason, const char* outcome, const std::string& message) {
    entry_.reset();
    connection_.upstream.reset();
    const std::string body = printable(message) + '\n';
    guest_.write(serialise({.status = status,
                            .reason = reason,
                            .headers = {{kBrokerHeader, outcome},
                                        {"Content-Type", "text/plain; charset=utf-8"},
                                        {"Content-Length", std::to_string(body.size())},
                                        {"Connection", "close"}}}) +
                 body);
    guest_.finish_writing();
    // A client that is still sending a body reads the answer only once it has finished.
    guest_.set_deadline(after(kLinger));
    do {
      guest_.consume(guest_.pending().size());
    } while (guest_.fill());
  }

  template <typename Change>
  void note(const Change& change) {
    if (entry_) entry_->update(change);
  }

  GuestConnection& connection_;
  Stream& guest_;
  std::optional<Outbox::Entry> entry_;
  std::vector<policy::Secret> secrets_;
  SecretMask mask_;
  bool websocket_ = false;
  bool reuse_server_ = false;
  bool awaiting_server_ = false;  // a malformed message is then the server's
  bool responding_ = false;
};

}  // namespace

void relay_http(GuestConnection& connection) {
  Stream& guest = connection.guest;
  while (!guest.pending().empty() || guest.fill()) {
    if (!Transaction(connection).run()) return;
  }
}

}  // namespace cordon::egress
