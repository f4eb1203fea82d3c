// RFC 5424 messages, framed by their length (RFC 6587 over TCP, RFC 5425 over TLS).
//
// Syslog has no acknowledgement, and a write that succeeds proves nothing. What TCP can prove is that the
// receiver read a connection to its end: only then does it answer our close with its own and not with a
// reset. So every few seconds the connection is closed and another opened. Events count as arrived once the
// receiver has also kept that next connection open for a moment, and so has outlived its own queue.
#include <fmt/format.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <utility>

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>

#include "base/error.hpp"
#include "userspace/audit/describe.hpp"
#include "userspace/audit/sinks/credentials.hpp"
#include "userspace/audit/sinks/transport.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/thread.hpp"
#include "userspace/common/tls.hpp"

namespace cordon::audit {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// Blocking calls with a time limit. After any of them throws, the connection is of no more use.
class SyslogConnection {
 public:
  SyslogConnection(const SinkConfig& config, std::stop_token stop) : config_(config), stop_(std::move(stop)) {
    if (config.use_tls) prepare_tls();
    const bool is_proxied = !config.proxy.host.empty();
    tcp::resolver resolver(io_);
    tcp::resolver::results_type addresses;
    require(is_proxied ? "resolve the proxy for" : "resolve", await([&](auto done) {
              resolver.async_resolve(is_proxied ? config.proxy.host : config.host,
                                     is_proxied ? config.proxy.port : config.port,
                                     [&addresses, done](error_code error, auto found) {
                                       addresses = std::move(found);
                                       done(error);
                                     });
            }));
    require(is_proxied ? "connect to the proxy for" : "connect to",
            await([&](auto done) { asio::async_connect(socket_, addresses, done); }));
    socket_.set_option(tcp::no_delay(true));
    if (is_proxied) open_tunnel();
    if (!tls_) return;
    const error_code error =
        await([&](auto done) { tls_->async_handshake(asio::ssl::stream_base::client, done); });
    if (const long verdict = SSL_get_verify_result(tls_->native_handle()); verdict != X509_V_OK)
      throw Error(fmt::format("cannot trust the certificate of {}: {}", config.url,
                              X509_verify_cert_error_string(verdict)));
    require("agree on TLS with", error);
  }

  void write(std::string_view bytes) {
    require("send to", await([&](auto done) {
              tls_ ? asio::async_write(*tls_, asio::buffer(bytes), done)
                   : asio::async_write(socket_, asio::buffer(bytes), done);
            }));
  }

  bool closed_by_receiver() {
    pollfd socket{socket_.native_handle(), POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
  }

  // TLS 1.3 refuses a client's certificate only after the handshake, and this is where it shows.
  void require_open() {
    if (closed_by_receiver()) require("stay connected to", read_to_end());
  }

  // Returns only if the receiver has read everything.
  void close() {
    require_open();
    error_code error;
    if (tls_) {
      error = await([&](auto done) { tls_->async_shutdown(done); });
    } else {
      socket_.shutdown(tcp::socket::shutdown_send, error);
      if (!error) error = read_to_end();
    }
    if (error != asio::error::eof && error != asio::ssl::error::stream_truncated)
      require("confirm delivery to", error);
    // A receiver that happened to close first leaves bytes unacknowledged. Our own FIN counts as one.
    int unacknowledged = 0;
    if (ioctl(socket_.native_handle(), SIOCOUTQ, &unacknowledged) != 0 || unacknowledged > 1)
      require("confirm delivery to", asio::error::connection_reset);
  }

 private:
  void open_tunnel() {
    namespace http = boost::beast::http;
    const std::string receiver = authority_of(config_.host, config_.port);
    http::request<http::empty_body> request(http::verb::connect, receiver, 11);
    request.set(http::field::host, receiver);
    if (const std::string credentials = read_credentials(config_.proxy); !credentials.empty())
      request.set(http::field::proxy_authorization, "Basic " + base64_encode(credentials));
    require("ask the proxy for", await([&](auto done) { http::async_write(socket_, request, done); }));
    boost::beast::flat_buffer buffer;
    http::response_parser<http::empty_body> answer;
    answer.skip(true);
    require("ask the proxy for", await([&](auto done) { http::async_read(socket_, buffer, answer, done); }));
    if (const unsigned status = answer.get().result_int(); status / 100 != 2)
      throw Error(fmt::format("cannot reach {}: the proxy answered {}", config_.url, status));
  }

  // The files are read for each connection, so renewed certificates need no restart.
  void prepare_tls() {
    asio::ssl::context context = make_tls_context(config_.tls);
    if (config_.tls.ca_file.empty()) context.set_default_verify_paths();
    context.set_verify_mode(asio::ssl::verify_peer);
    SSL* ssl = tls_.emplace(socket_, context_.emplace(std::move(context))).native_handle();
    const char* host = config_.host.c_str();
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) == 1) return;
    if (SSL_set1_host(ssl, host) != 1 || SSL_set_tlsext_host_name(ssl, host) != 1)
      throw Error("cannot use " + config_.host + " as a TLS server name");
  }

  template <typename Start>
  error_code await(Start start) {
    result_ = asio::error::timed_out;
    start([this](error_code error, auto&&...) { result_ = error; });
    io_.restart();
    const std::stop_callback interrupt(stop_, [this] { io_.stop(); });
    io_.run_for(config_.timeout);
    return result_;
  }

  error_code read_to_end() {
    for (;;) {
      const error_code error = await([&](auto done) {
        tls_ ? tls_->async_read_some(asio::buffer(ignored_), done)
             : socket_.async_read_some(asio::buffer(ignored_), done);
      });
      if (error) return error;
    }
  }

  void require(std::string_view attempt, error_code error) const {
    const bool closed = error == asio::error::eof || error == asio::ssl::error::stream_truncated;
    if (error)
      throw Error(fmt::format("cannot {} {}: {}", attempt, config_.url,
                              closed ? "it closed the connection" : error.message()));
  }

  const SinkConfig& config_;
  std::stop_token stop_;
  asio::io_context io_{1};
  tcp::socket socket_{io_};
  std::optional<asio::ssl::context> context_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  error_code result_;
  std::array<char, 512> ignored_{};
};

// A header field is printable ASCII with no space.
std::string syslog_token(std::string_view text, std::size_t limit) {
  std::string token(text.empty() ? "-" : text.substr(0, limit));
  for (char& c : token) c = c > ' ' && c <= '~' ? c : '_';
  return token;
}

// RFC 5424 messages, confirmed by closing the connection from time to time.
class SyslogTransport : public Transport {
 public:
  SyslogTransport(const SinkConfig& config, std::stop_token stop) : config_(config), stop_(std::move(stop)) {}

  void frame(std::string& out, const Record& record, std::string_view event) override {
    constexpr int kLogAuditFacility = 13;
    const int severity = std::array{6, 5, 4, 3}[static_cast<std::size_t>(severity_of(record))];
    const std::string header = fmt::format(
        "<{}>1 {} {} cordon - {} - ", kLogAuditFacility * 8 + severity, format_time(record.time()),
        syslog_token(record.host_or(host_), 255), syslog_token(record.type(), 32));
    out.append(std::to_string(header.size() + event.size())).append(" ").append(header).append(event);
  }

  Receipt send(std::span<const Event> events) override {
    batch_.clear();
    for (const Event& event : events) batch_ += event.bytes;
    drop_idle_connection();
    if (!connection_) connection_.emplace(config_, stop_);
    connection_->require_open();
    if (!first_write_) first_write_ = Clock::now();
    connection_->write(batch_);
    return {};
  }

  std::optional<Position> settle(const Position& sent, bool wait) override {
    drop_idle_connection();
    if (!connection_ || (!first_write_ && !read_)) return sent;
    if (first_write_ && (wait || (!read_ && Clock::now() - *first_write_ >= interval_))) {
      connection_->close();
      connection_.emplace(config_, stop_);
      first_write_.reset();
      interval_ = std::min(2 * interval_, config_.confirm_every);
      read_ = sent;
      read_time_ = Clock::now();
    }
    if (wait && !pause_for(kOutlive, stop_)) throw Error("the sink was stopped");
    connection_->require_open();
    if (!read_ || Clock::now() - read_time_ < kOutlive) return {};
    return std::exchange(read_, {});
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kOutlive{1000};

  // Receivers and balancers close idle connections, which costs nothing when all has settled.
  void drop_idle_connection() {
    if (connection_ && !first_write_ && !read_ && connection_->closed_by_receiver()) connection_.reset();
  }

  const SinkConfig& config_;
  std::stop_token stop_;
  std::string host_ = this_host();
  // Short at first, so that a receiver or a controller that keeps failing still gets somewhere.
  std::chrono::milliseconds interval_{100};
  std::optional<SyslogConnection> connection_;
  std::string batch_;
  std::optional<Clock::time_point> first_write_;  // on this connection
  std::optional<Position> read_;                  // by the receiver, on the connection before
  Clock::time_point read_time_;
};

}  // namespace

std::unique_ptr<Transport> make_syslog_transport(const SinkConfig& config, std::stop_token stop) {
  return std::make_unique<SyslogTransport>(config, std::move(stop));
}

}  // namespace cordon::audit
