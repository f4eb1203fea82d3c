#include "userspace/common/http_server.hpp"

#include <fcntl.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <sstream>
#include <unordered_set>

#include "base/error.hpp"
#include "userspace/common/host_port.hpp"
#include "userspace/common/tls.hpp"

namespace cordon {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

namespace {
class HttpConnection;
}

struct HttpServer::Listener : std::enable_shared_from_this<Listener> {
  Listener(asio::io_context& io, HttpServerOptions options, Handler handler);
  void accept();
  void report_if_closed();

  HttpServerOptions options;
  Handler handler;
  std::shared_ptr<asio::ssl::context> tls;
  tcp::acceptor acceptor;
  asio::steady_timer pause;
  std::unordered_set<HttpConnection*> connections;
  std::function<void()> closed;  // set while shutting down
};

namespace {

constexpr std::size_t kMaxHeaderBytes = 32 << 10;
constexpr std::chrono::seconds kLinger(2);
constexpr std::chrono::milliseconds kLastCall(250);

tcp::endpoint listen_endpoint(const std::string& text) {
  const auto [host, port, bracketed] = split_host_port(text).value_or(HostAndPort());
  error_code error;
  const auto address = asio::ip::make_address(host == "localhost" ? "127.0.0.1" : std::string(host), error);
  if (error || !port)
    throw Error("cannot listen on \"" + text + "\": write an address and a port, as in 127.0.0.1:9464");
  return {address, *port};
}

std::shared_ptr<asio::ssl::context> server_context(const TlsFiles& files, const HttpServerOptions& options) {
  if (files.cert_file.empty()) {
    if ((files.ca_file + files.key_file).empty()) return nullptr;
    throw Error("cannot serve TLS on " + options.listen + " without a certificate");
  }
  auto tls = std::make_shared<asio::ssl::context>(make_tls_context(files));
  // Each connection shows its certificate anew, so an expired one cannot live on in a session.
  SSL_CTX_set_session_cache_mode(tls->native_handle(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(tls->native_handle(), SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_num_tickets(tls->native_handle(), 0);
  const int required = options.require_client_certificate ? asio::ssl::verify_fail_if_no_peer_cert : 0;
  if (!files.ca_file.empty()) tls->set_verify_mode(asio::ssl::verify_peer | required);
  return tls;
}

std::string client_common_name(SSL* ssl) {
  const X509* certificate = SSL_get0_peer_certificate(ssl);
  if (certificate == nullptr || SSL_get_verify_result(ssl) != X509_V_OK) return {};
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const X509_NAME_ENTRY* entry =
      X509_NAME_get_entry(subject, X509_NAME_get_index_by_NID(subject, NID_commonName, -1));
  unsigned char* text = nullptr;
  const int size = entry != nullptr ? ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(entry)) : -1;
  std::string name(text, text + std::max(size, 0));
  OPENSSL_free(text);
  return name;
}

// A read is always pending, which is how a client that leaves is noticed while its handler works.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(std::shared_ptr<HttpServer::Listener> listener, tcp::socket socket)
      : listener_(std::move(listener)), socket_(std::move(socket)), deadline_(socket_.get_executor()) {
    listener_->connections.insert(this);
  }
  ~HttpConnection() {
    listener_->connections.erase(this);
    listener_->report_if_closed();
  }

  void start() {
    await_request();
    if (!listener_->tls) return read();
    context_ = listener_->tls;
    tls_.emplace(socket_, *context_);
    tls_->async_handshake(asio::ssl::stream_base::server, [self = shared_from_this()](error_code error) {
      error ? self->close() : self->read();
    });
  }

  void close() {
    error_code ignored;
    socket_.close(ignored);
    deadline_.cancel();
    // The callbacks may hold the reply, and the reply holds this connection.
    asio::post(socket_.get_executor(), [listener = listener_, callback = std::exchange(on_disconnect_, {}),
                                        unused = std::exchange(when_written_, {})] {
      if (callback && (listener->acceptor.is_open() || listener->closed)) callback();
    });
  }

  // The client may be about to send a request, so an idle connection gets a moment to be answered.
  void close_after_reply() {
    keep_alive_ = false;
    if (state_ == State::kReading) expire_after(kLastCall);
  }

  void on_disconnect(std::function<void()> callback) {
    on_disconnect_ = std::move(callback);
    if (!socket_.is_open()) close();
  }

  void when_written(std::function<void()> callback) {
    if (socket_.is_open()) when_written_ = std::move(callback);
  }

  void begin(int status, const HttpHeaders& headers, std::optional<std::size_t> size) {
    http::response_header<> head;
    head.result(status);
    for (const auto& [name, value] : headers) {
      if ((name + value).find_first_of("\r\n") != std::string::npos)
        throw Error("a header holds a line break");
      head.insert(name, value);
    }
    if (status == 204 || status == 304) {
      omit_body_ = true;
    } else if (size) {
      head.set(http::field::content_length, std::to_string(*size));
    } else if (keep_alive_) {
      head.set(http::field::transfer_encoding, "chunked");
    }
    chunked_ = !size && keep_alive_;
    if (!keep_alive_) head.set(http::field::connection, "close");
    std::ostringstream text;
    text << "HTTP/1.1 " << status << ' ' << head.reason() << "\r\n";
    for (const auto& field : head) text << field.name_string() << ": " << field.value() << "\r\n";
    queued_ += text.str() + "\r\n";
  }

  // In a chunked reply, an empty part is the last.
  void add_body(std::string_view part) {
    if (omit_body_ || !socket_.is_open()) return;
    if (queued_.size() > listener_->options.max_unsent_bytes) return close();
    if (chunked_) queued_ += (std::ostringstream() << std::hex << part.size() << "\r\n").str();
    queued_.append(part).append(chunked_ ? "\r\n" : "");
  }

  void respond(const HttpResponse& response) {
    begin(response.status, response.headers, response.body.size());
    add_body(response.body);
    finish();
  }

  void finish() {
    on_disconnect_ = when_written_ = nullptr;
    state_ = State::kFinishing;
    flush();
  }

  void flush() {
    if (writing_ || !socket_.is_open()) return;
    writing_ = true;
    sending_ = std::exchange(queued_, {});
    expire_after(listener_->options.timeout);
    auto done = [self = shared_from_this()](error_code error, std::size_t) {
      self->writing_ = false;
      error ? self->close() : self->written();
    };
    if (tls_) return asio::async_write(*tls_, asio::buffer(sending_), done);
    asio::async_write(socket_, asio::buffer(sending_), done);
  }

 private:
  enum class State { kReading, kHandling, kFinishing, kLingering };

  void expire_after(std::chrono::milliseconds timeout) {
    deadline_.expires_after(timeout);
    deadline_.async_wait([self = shared_from_this()](error_code error) {
      if (!error && self->deadline_.expiry() <= std::chrono::steady_clock::now()) self->expire();
    });
  }
  void expire() {
    if (state_ != State::kReading || !parser_->got_some() || writing_) return close();
    respond({408, {{"Content-Type", "text/plain"}}, "the request took too long to arrive\n"});
  }
  void never_expire() { deadline_.expires_at(std::chrono::steady_clock::time_point::max()); }

  void await_request() {
    state_ = State::kReading;
    omit_body_ = keep_alive_ = false;
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(listener_->options.max_body_bytes);
    expire_after(listener_->options.timeout);
  }

  void read() {
    auto done = [self = shared_from_this()](error_code error, std::size_t size) {
      if (error || !self->socket_.is_open()) return self->close();
      self->received(size);
      self->read();
    };
    if (tls_) return tls_->async_read_some(asio::buffer(chunk_), done);
    socket_.async_read_some(asio::buffer(chunk_), done);
  }

  void received(std::size_t size) {
    if (state_ != State::kReading && !keep_alive_) return;
    if (state_ == State::kReading && !parser_->got_some()) expire_after(listener_->options.timeout);
    unparsed_.append(chunk_.data(), size);
    parse();
    if (unparsed_.size() > kMaxHeaderBytes + listener_->options.max_body_bytes) close();
  }

  void parse() {
    std::size_t used = 0;
    while (state_ == State::kReading && used < unparsed_.size()) {
      const bool had_head = parser_->is_header_done();
      error_code error;
      used += parser_->put(asio::buffer(unparsed_) + used, error);
      if (error == http::error::need_more) break;
      if (error) return refuse(error);
      if (!had_head && parser_->is_header_done()) screen();
      if (state_ == State::kReading && parser_->is_done()) handle();
    }
    unparsed_.erase(0, used);
  }

  void refuse(error_code error) {
    const int status = error == http::error::body_limit     ? 413
                       : error == http::error::header_limit ? 431
                                                            : 400;
    respond({status, {{"Content-Type", "text/plain"}}, error.message() + "\n"});
  }

  void screen() {
    const auto& head = parser_->get();
    request_ = {.method = std::string(head.method_string()),
                .target = std::string(head.target()),
                .client_certificate = tls_ ? client_common_name(tls_->native_handle()) : ""};
    for (const auto& field : head) request_.headers.emplace_back(field.name_string(), field.value());
    omit_body_ = head.method() == http::verb::head;
    try {
      const auto& screen = listener_->options.screen;
      if (const auto refusal = screen ? screen(request_) : std::nullopt) return respond(*refusal);
    } catch (const std::exception&) {
      return respond({500});
    }
    if (!boost::beast::iequals(head[http::field::expect], "100-continue")) return;
    queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
    flush();
  }

  void handle();

  void written() {
    if (!queued_.empty()) return flush();
    if (state_ == State::kHandling) never_expire();
    if (when_written_) return std::exchange(when_written_, {})();
    if (state_ != State::kFinishing || !socket_.is_open()) return;
    if (keep_alive_) {
      await_request();
      return parse();
    }
    // Closing with a request half read would reset the connection and could destroy the reply.
    state_ = State::kLingering;
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    expire_after(kLinger);
  }

  std::shared_ptr<HttpServer::Listener> listener_;
  tcp::socket socket_;
  std::shared_ptr<asio::ssl::context> context_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  asio::steady_timer deadline_;
  State state_ = State::kReading;
  std::array<char, 16 << 10> chunk_{};
  std::string unparsed_, queued_, sending_;
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  bool keep_alive_ = false, omit_body_ = false, chunked_ = false, writing_ = false;
  std::function<void()> on_disconnect_, when_written_;
};

// Lets go of the connection when it is finished, so it cannot touch the next request's reply.
class ConnectionReply : public HttpReply {
 public:
  explicit ConnectionReply(std::shared_ptr<HttpConnection> connection) : connection_(std::move(connection)) {}
  ~ConnectionReply() override {
    if (connection_) connection_->close();
  }

  void send(HttpResponse response) override {
    if (!connection_) return;
    begun_ ? connection_->close() : connection_->respond(response);
    connection_.reset();
  }
  void begin(int status, HttpHeaders headers, std::optional<std::size_t> size) override {
    if (!connection_ || begun_) return;
    connection_->begin(status, headers, size);
    begun_ = true;
    connection_->flush();
  }
  void write(std::string chunk) override {
    if (!connection_ || chunk.empty()) return;
    connection_->add_body(chunk);
    connection_->flush();
  }
  void when_written(std::function<void()> callback) override {
    if (connection_) connection_->when_written(std::move(callback));
  }
  void end() override {
    if (!connection_) return;
    connection_->add_body({});
    std::exchange(connection_, {})->finish();
  }
  void on_disconnect(std::function<void()> callback) override {
    if (connection_) connection_->on_disconnect(std::move(callback));
  }

 private:
  std::shared_ptr<HttpConnection> connection_;
  bool begun_ = false;
};

void HttpConnection::handle() {
  state_ = State::kHandling;
  keep_alive_ = parser_->keep_alive() && parser_->get().version() == 11 && !listener_->closed;
  request_.body = std::move(parser_->get().body());
  if (!writing_) never_expire();
  const auto reply = std::make_shared<ConnectionReply>(shared_from_this());
  try {
    listener_->handler(std::move(request_), reply);
  } catch (const std::exception&) {
    reply->send({500});
  }
}

}  // namespace

HttpServer::Listener::Listener(asio::io_context& io, HttpServerOptions server_options, Handler on_request)
    : options(std::move(server_options)), handler(std::move(on_request)), acceptor(io), pause(io) {
  tls = server_context(options.tls, options);
  try {
    acceptor = tcp::acceptor(io, listen_endpoint(options.listen));
  } catch (const boost::system::system_error& error) {
    throw Error("cannot listen on " + options.listen + ": " + error.code().message());
  }
  fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
}

void HttpServer::Listener::accept() {
  acceptor.async_accept([self = shared_from_this()](error_code error, tcp::socket socket) {
    if (!self->acceptor.is_open()) return;
    if (error) {  // out of descriptors, most likely
      self->pause.expires_after(std::chrono::milliseconds(100));
      return self->pause.async_wait([self](error_code) { self->accept(); });
    }
    fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
    socket.set_option(tcp::no_delay(true), error);
    if (self->connections.size() < self->options.max_connections)
      std::make_shared<HttpConnection>(self, std::move(socket))->start();
    self->accept();
  });
}

HttpServer::HttpServer(asio::io_context& io, HttpServerOptions options, Handler handler)
    : listener_(std::make_shared<Listener>(io, std::move(options), std::move(handler))) {
  listener_->accept();
}

void HttpServer::Listener::report_if_closed() {
  if (closed && connections.empty()) std::exchange(closed, {})();
}

std::function<void()> HttpServer::prepare_tls(const TlsFiles& files) {
  return [listener = listener_, tls = server_context(files, listener_->options)] { listener->tls = tls; };
}

void HttpServer::shut_down(std::function<void()> done) {
  error_code ignored;
  listener_->acceptor.close(ignored);
  listener_->closed = std::move(done);
  for (HttpConnection* connection : listener_->connections) connection->close_after_reply();
  listener_->report_if_closed();
}

HttpServer::~HttpServer() {
  listener_->closed = {};
  error_code ignored;
  listener_->acceptor.close(ignored);
  for (HttpConnection* connection : listener_->connections) connection->close();
}

std::uint16_t HttpServer::port() const { return listener_->acceptor.local_endpoint().port(); }

}  // namespace cordon
