#include <fmt/core.h>
#include <sys/socket.h>

#include <atomic>
#include <future>

#include "userspace/common/text.hpp"
#include "userspace/egress/connection.hpp"
#include "userspace/egress/secret.hpp"

namespace cordon::egress {
namespace {

// Marks the broker's own answers, as "refused" or "failed". A server cannot send it.
constexpr const char* kBrokerHeader = "Cordon-Broker";
constexpr const char* kHopHeaders[] = {"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization",
                                       "TE",         "Trailer",    "Upgrade",          "HTTP2-Settings",
                                       "Expect",     kBrokerHeader};
constexpr std::chrono::seconds kLinger{5};
constexpr int kMaxInterimResponses = 1000;

bool header_is(const Head& head, const char* name, const char* value) {
  return strcasecmp(find_header(head.headers, name).value_or("").c_str(), value) == 0;
}

bool is_compressed(const Head& head) {
  return head.count("Content-Encoding") > 1 ||
         !(header_is(head, "Content-Encoding", "") || header_is(head, "Content-Encoding", "identity"));
}

// Replaces the headers that concern one connection, apart from an upgrade if it `may_upgrade`.
void set_hop_headers(Head& head, bool keep_alive, bool may_upgrade) {
  HttpHeaders kept;
  std::string connection;
  for (const char* name : {"Upgrade", "HTTP2-Settings"}) {
    const std::optional<std::string> value = find_header(head.headers, name);
    if (!value || !may_upgrade) break;
    kept.emplace_back(name, *value);
    connection += (connection.empty() ? "" : ", ") + std::string(name);
  }
  if (connection.empty() && !keep_alive) connection = "close";
  if (!connection.empty()) kept.emplace_back("Connection", connection);
  for (const char* name : kHopHeaders) head.erase(name);
  head.headers.insert(head.headers.end(), kept.begin(), kept.end());
}

void write_piece(Stream& to, std::string_view piece, bool chunked) {
  if (piece.empty()) return;
  chunked ? to.write(fmt::format("{:x}\r\n{}\r\n", piece.size(), piece)) : to.write(piece);
}

// One request and its response. A body is sent on a thread of its own, since a server may answer at any time.
class Transaction {
 public:
  explicit Transaction(GuestConnection& connection) : connection_(connection), guest_(connection.guest) {}
  Transaction(const Transaction&) = delete;
  ~Transaction() { abandon_upload(); }

  // Returns whether the guest may send another.
  bool run() {
    try {
      MessageReader& request = request_.emplace(guest_, MessageReader::kRequest);
      AllowedRequest allowed = connection_.authorise(request.head(), guest_.encrypted() ? "https" : "http");
      secrets_ = std::move(allowed.secrets);
      entry_.emplace(*connection_.outbox, std::move(allowed.exchange));
      connect();
      send(request);
      return respond(request.head());
    } catch (const Refusal& refusal) {
      refuse(403, "Forbidden", refusal);
    } catch (const Error&) {
      // A body that goes wrong cuts the server off, so that is the real cause.
      blame(upload_failed_ ? upload_error_ : std::current_exception(), upload_failed_ || !awaiting_server_);
    }
    return false;
  }

 private:
  Stream& server() { return connection_.upstream.value().stream; }

  void connect() {
    awaiting_server_ = true;
    GuestConnection& c = connection_;
    if (c.upstream && !server().idle()) c.upstream.reset();
    if (!c.upstream) c.route = c.network->dialler.route(*c.policy, c.destination, c.interrupts());
    if (!secrets_.empty() && !guest_.encrypted() && !c.route.is_loopback())
      throw Refusal("a secret is sent only over TLS; use https", c.decision.rule);
    if (!c.upstream) c.dial(HttpVersion::k1);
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
    expects_continue_ = head.version == 11 && !request.done() && header_is(head, "Expect", "100-continue");
    // Nothing can be checked after an upgrade, so an inspected request is sent without one.
    may_upgrade_ = !inspect && head.version == 11 && head.count("Upgrade") > 0;
    // A server that ignored the body would read it as further requests, which nobody has checked.
    reuse_server_ = head.version == 11 && (request.done() || !inspect);
    guest_keeps_alive_ = head.version == 11 && request.keep_alive();
    set_hop_headers(head, reuse_server_, may_upgrade_);
    if (expects_continue_) head.headers.emplace_back("Expect", "100-continue");
    note([size = serialise(head).size()](Exchange& exchange) { exchange.bytes_sent = size; });
    add_secrets(head);
    server().write(serialise(head));
    body_is_read_ = request.done();
    if (!body_is_read_) upload_ = std::async(std::launch::async, [this, &request] { upload(request); });
  }

  void upload(MessageReader& request) try {
    for (bool server_listens = true; !request.done();) {
      const std::string_view piece = request.read_body();
      body_is_read_ = request.done();
      if (!server_listens) continue;
      note([&](Exchange& exchange) { exchange.bytes_sent += piece.size(); });
      try {
        write_piece(server(), piece, request.chunked());
        if (request.done() && request.chunked()) server().write("0\r\n\r\n");
      } catch (const NetworkError& error) {
        if (error.code == ECANCELED) throw;
        // It may have said why before it closed, which a client may read only once it has sent everything.
        server_listens = reuse_server_ = false;
      }
    }
  } catch (const std::exception&) {
    upload_error_ = std::current_exception();
    upload_failed_ = true;
    shutdown(server().fd(), responding_ ? SHUT_WR : SHUT_RDWR);
  }

  // Sends no more of the body, and gives the guest some time to finish writing it.
  void discard_upload() {
    if (upload_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) return upload_.get();
    reuse_server_ = false;
    shutdown(server().fd(), SHUT_RDWR);
    upload_.wait_for(kLinger) == std::future_status::ready ? upload_.get() : abandon_upload();
  }

  void abandon_upload() {
    if (!upload_.valid()) return;
    shutdown(server().fd(), SHUT_RDWR);
    shutdown(guest_.fd(), SHUT_RDWR);
    std::exchange(upload_, {}).wait();
  }

  bool respond(const Head& request) {
    const auto kind = request.method == "HEAD" ? MessageReader::kBodilessResponse : MessageReader::kResponse;
    std::optional<MessageReader> response;
    int heads = 0;
    do {
      if (++heads > kMaxInterimResponses) throw Error("the server sends only interim responses");
      response.emplace(server(), kind);
      if (response->head().status == 100 && std::exchange(expects_continue_, false))
        guest_.write(serialise({.status = 100, .reason = "Continue"}));
    } while (response->head().status < 200 && response->head().status != 101);

    Head& head = response->head();
    const bool upgraded = head.status == 101;
    if (upgraded && !may_upgrade_) throw Error("the server switched protocols unasked");
    if (!mask_.empty() && !response->done() && is_compressed(head))
      throw Error("the server compressed its response unasked, so it cannot be searched for the secret");
    const bool framed = response->done() || response->chunked() || head.count("Content-Length") > 0;
    // After an early answer, there is no telling whether the guest will send the rest of its body.
    const bool keep_guest = guest_keeps_alive_ && framed && body_is_read_;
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
      if (upload_.valid()) upload_.get();
      header_is(head, "Upgrade", "h2c") ? relay_http2(connection_, entry_.value(), Http2Start::kUpgrade)
                                        : relay_bytes(guest_, server(), entry_.value());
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
    if (!keep_guest) guest_.finish_writing();
    // A server that has accepted the request early still wants the body.
    if (upload_.valid()) head.status < 300 ? upload_.get() : discard_upload();
    if (!reuse_server_ || !response->keep_alive()) connection_.upstream.reset();
    return keep_guest;
  }

  void blame(const std::exception_ptr& cause, bool is_guests) try {
    std::rethrow_exception(cause);
  } catch (const MalformedMessage& error) {
    awaiting_server_ = !is_guests;
    is_guests && !responding_ ? refuse(400, "Bad Request", Refusal(error.what())) : fail(error);
  } catch (const Error& error) {
    fail(error);
  }

  void refuse(unsigned status, const char* reason, const Refusal& refusal) {
    connection_.report("request", refusal);
    if (entry_ && awaiting_server_) entry_->withdraw();  // refused before anything was sent
    answer(status, reason, "refused", connection_.explain(refusal));
  }

  void fail(const Error& error) {
    note([&](Exchange& exchange) { exchange.error = error.what(); });
    if (responding_) return;
    answer(502, "Bad Gateway", "failed",
           fmt::format("Cordon could not complete a request to {}: {}", connection_.destination.text(),
                       error.what()));
  }

  void answer(unsigned status, const char* reason, const char* outcome, const std::string& message) {
    {
      const std::lock_guard lock(entry_mutex_);
      entry_.reset();
    }
    if (connection_.upstream) shutdown(server().fd(), SHUT_RDWR);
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
    if (upload_.valid()) discard_upload();
    guest_.set_deadline(after(kLinger));
    do {
      guest_.consume(guest_.pending().size());
    } while (guest_.fill());
  }

  template <typename Change>
  void note(const Change& change) {
    const std::lock_guard lock(entry_mutex_);
    if (entry_) entry_->update(change);
  }

  GuestConnection& connection_;
  Stream& guest_;
  std::optional<MessageReader> request_;
  std::optional<Outbox::Entry> entry_;
  std::mutex entry_mutex_;
  std::vector<policy::Secret> secrets_;
  SecretMask mask_;
  bool may_upgrade_ = false;
  bool expects_continue_ = false;
  bool guest_keeps_alive_ = false;
  bool awaiting_server_ = false;  // a malformed message is then the server's

  // The upload's thread shares these.
  std::future<void> upload_;
  std::exception_ptr upload_error_;  // set before upload_failed_
  std::atomic<bool> upload_failed_ = false;
  std::atomic<bool> body_is_read_ = false;
  std::atomic<bool> reuse_server_ = false;
  std::atomic<bool> responding_ = false;
};

}  // namespace

void relay_http(GuestConnection& connection) {
  Stream& guest = connection.guest;
  while (!guest.pending().empty() || guest.fill()) {
    if (!Transaction(connection).run()) return;
  }
}

}  // namespace cordon::egress
