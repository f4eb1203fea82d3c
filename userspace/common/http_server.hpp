#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "userspace/common/http.hpp"

namespace boost::asio {
class io_context;
}

namespace cordon {

struct HttpRequest {
  std::string method;
  std::string target;  // the path and query, as sent
  HttpHeaders headers;
  std::string body;
  std::string client_certificate;  // the common name in a verified client certificate, if there is one
};

// The answer to one request. Use it on the server's thread, at any later time. Once the client has gone,
// calls do nothing. Dropping the last reference to an unfinished reply closes the connection.
class HttpReply {
 public:
  virtual ~HttpReply() = default;
  virtual void send(HttpResponse response) = 0;
  // A streamed reply: begin(), any number of write(), end(). With `size`, exactly so many bytes must follow.
  virtual void begin(int status, HttpHeaders headers, std::optional<std::size_t> size) = 0;
  void begin(int status, HttpHeaders headers) { begin(status, std::move(headers), std::nullopt); }
  virtual void write(std::string chunk) = 0;
  // Call it right after a write(). It calls back once the connection has taken those bytes, if it ever does.
  virtual void when_written(std::function<void()> callback) = 0;
  virtual void end() = 0;
  // Called at most once, never from within another call here, if the connection ends before send() or end().
  virtual void on_disconnect(std::function<void()> callback) = 0;
};

struct HttpServerOptions {
  std::string listen;  // "127.0.0.1:9464" or "[::1]:9464"; port 0 takes a free one
  // With cert_file the server speaks TLS. With ca_file too, it verifies the certificates of clients.
  TlsFiles tls;
  bool require_client_certificate = true;   // when there is a ca_file
  std::size_t max_body_bytes = 16 << 20;    // more gets 413; headers past 32 KiB get 431
  std::size_t max_unsent_bytes = 64 << 20;  // a client further behind a stream than this is dropped
  std::size_t max_connections = 512;        // more are closed at once
  // For the handshake, for reading a request, for each write, and between requests. A handler has no limit.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  // Sees each request before its body is read. A response refuses it and closes the connection.
  std::function<std::optional<HttpResponse>(const HttpRequest&)> screen;
};

// HTTP/1.1 on one io_context thread. Destroying it closes every connection, with no more callbacks.
class HttpServer {
 public:
  // A handler that throws gives the client a 500.
  using Handler = std::function<void(HttpRequest, std::shared_ptr<HttpReply>)>;

  // Listens before it returns, or throws Error.
  HttpServer(boost::asio::io_context& io, HttpServerOptions options, Handler handler);
  ~HttpServer();

  // Loads the files, or throws Error. Calling the result gives them to later connections.
  std::function<void()> prepare_tls(const TlsFiles& files);
  // Stops listening, closes each connection once its reply is sent, and then calls back.
  void shut_down(std::function<void()> done);

  std::uint16_t port() const;

  struct Listener;

 private:
  std::shared_ptr<Listener> listener_;
};

}  // namespace cordon
