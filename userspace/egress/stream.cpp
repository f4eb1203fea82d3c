#include "userspace/egress/stream.hpp"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace cordon::egress {
namespace {

[[noreturn]] void throw_socket_error() {
  const int code = errno ? errno : ECONNRESET;
  throw NetworkError(code, std::strerror(code));
}

int milliseconds_until(Deadline deadline) {
  if (!deadline) return -1;
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(*deadline - std::chrono::steady_clock::now());
  return std::max<int>(0, left.count());
}

}  // namespace

int wait_for(std::initializer_list<Awaited> any, Interrupts interrupts, Deadline deadline) {
  std::vector<pollfd> polled;
  polled.reserve(any.size() + 2);
  for (const auto [fd, events] : any) polled.push_back({fd, events, 0});
  polled.push_back({interrupts.ended, POLLIN, 0});
  polled.push_back({interrupts.guest, 0, 0});
  const int ready = TEMP_FAILURE_RETRY(poll(polled.data(), polled.size(), milliseconds_until(deadline)));
  if (ready < 0) throw_socket_error();
  if (ready == 0) throw NetworkError(ETIMEDOUT, "timed out");
  // Progress comes first, so that what a guest wrote just before it exited is still delivered.
  for (std::size_t i = 0; i < any.size(); ++i) {
    if (polled[i].revents) return polled[i].fd;
  }
  throw NetworkError(ECANCELED, "the action closed the connection");
}

void FreeSsl::operator()(SSL* ssl) const { SSL_free(ssl); }

Stream::Stream(Fd socket, Interrupts interrupts)
    : socket_(std::move(socket)),
      interrupts_(interrupts),
      buffer_(std::make_unique_for_overwrite<char[]>(kBufferSize)) {
  check(fcntl(fd(), F_SETFL, O_NONBLOCK), "set up a socket");
}

Stream::Attempt Stream::tls_outcome(int result) const {
  if (result > 0) return {static_cast<std::size_t>(result)};
  switch (SSL_get_error(ssl_.get(), result)) {
    case SSL_ERROR_WANT_READ:
      return {.wait = POLLIN};
    case SSL_ERROR_WANT_WRITE:
      return {.wait = POLLOUT};
    case SSL_ERROR_ZERO_RETURN:
      return {};
    case SSL_ERROR_SYSCALL:
      throw_socket_error();
    default:
      break;
  }
  const long verdict = SSL_get_verify_result(ssl_.get());
  const char* cause = verdict == X509_V_OK ? ERR_reason_error_string(ERR_get_error())
                                           : X509_verify_cert_error_string(verdict);
  ERR_clear_error();
  throw NetworkError(EPROTO, std::string("TLS failed: ") + (cause ? cause : "no reason was given"));
}

Stream::Attempt Stream::try_read(char* data, std::size_t size) {
  if (ssl_) return tls_outcome(SSL_read(ssl_.get(), data, size));
  const ssize_t got = recv(fd(), data, size, MSG_DONTWAIT);
  if (got >= 0) return {static_cast<std::size_t>(got)};
  if (errno != EAGAIN) throw_socket_error();
  return {.wait = POLLIN};
}

Stream::Attempt Stream::try_write(std::string_view bytes) {
  if (ssl_) return tls_outcome(SSL_write(ssl_.get(), bytes.data(), bytes.size()));
  const ssize_t sent = send(fd(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) return {static_cast<std::size_t>(sent)};
  if (errno != EAGAIN) throw_socket_error();
  return {.wait = POLLOUT};
}

bool Stream::fill() {
  if (begin_ > 0) {
    std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
  if (end_ == kBufferSize) throw NetworkError(EMSGSIZE, "a line is longer than 256 KiB");
  for (;;) {
    const Attempt attempt = try_read(buffer_.get() + end_, kBufferSize - end_);
    end_ += attempt.size;
    if (!attempt.wait) return attempt.size > 0;
    wait_for({{fd(), attempt.wait}}, interrupts_, deadline_);
  }
}

bool Stream::idle() {
  try {
    char byte = 0;
    return pending().empty() && try_read(&byte, 1).wait == POLLIN;
  } catch (const NetworkError&) {
    return false;
  }
}

void Stream::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const Attempt attempt = try_write(bytes);
    bytes.remove_prefix(attempt.size);
    // A guest that has closed its end still wants its last bytes sent.
    if (attempt.wait) {
      wait_for({{fd(), attempt.wait}}, {.ended = interrupts_.ended}, deadline_);
    } else if (attempt.size == 0) {
      throw NetworkError(EPIPE, "the peer closed the connection");
    }
  }
}

void Stream::finish_writing() {
  if (ssl_) {
    while (SSL_shutdown(ssl_.get()) < 0 && SSL_want_write(ssl_.get()) && errno == EAGAIN)
      wait_for({{fd(), POLLOUT}}, interrupts_, deadline_);
    ERR_clear_error();
  }
  shutdown(fd(), SHUT_WR);
}

void Stream::start_tls(Ssl ssl) {
  ssl_ = std::move(ssl);
  SSL_set_wfd(ssl_.get(), fd());
  BIO* received = BIO_new_mem_buf(pending().data(), pending().size());
  if (!received) throw std::bad_alloc();
  BIO_set_mem_eof_return(received, -1);
  SSL_set0_rbio(ssl_.get(), received);
  consume(pending().size());
  const bool wants_more = tls_outcome(SSL_do_handshake(ssl_.get())).wait != 0;
  if (!wants_more || BIO_pending(received) > 0)
    throw NetworkError(EPROTO, "the TLS handshake is out of order");
  SSL_set_rfd(ssl_.get(), fd());
  for (;;) {
    const Attempt attempt = tls_outcome(SSL_do_handshake(ssl_.get()));
    if (attempt.size > 0) return;
    if (!attempt.wait) throw NetworkError(ECONNRESET, "the peer closed the connection in the TLS handshake");
    wait_for({{fd(), attempt.wait}}, interrupts_, deadline_);
  }
}

}  // namespace cordon::egress
