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

// OpenSSL reads and writes one record at a time. Its own read-ahead moves all that is left after each.
BIO* buffered_socket(int fd) {
  std::unique_ptr<BIO, decltype(&BIO_free_all)> buffer(BIO_new(BIO_f_buffer()), BIO_free_all);
  if (!buffer || !BIO_set_buffer_size(buffer.get(), Stream::kBufferSize)) throw std::bad_alloc();
  BIO* socket = BIO_new_socket(fd, BIO_NOCLOSE);
  if (!socket) throw std::bad_alloc();
  return BIO_push(buffer.release(), socket);
}

// Nothing if it would have to wait.
std::optional<std::size_t> try_splice(int from, int to, std::size_t size) {
  const ssize_t moved = splice(from, nullptr, to, nullptr, size, SPLICE_F_NONBLOCK);
  if (moved >= 0) return moved;
  if (errno != EAGAIN) throw_socket_error();
  return {};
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

std::string_view Stream::agreed_protocol() const {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  if (ssl_) SSL_get0_alpn_selected(ssl_.get(), &name, &size);
  return {reinterpret_cast<const char*>(name), size};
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
  if (ssl_) {
    const std::lock_guard lock(*ssl_mutex_);
    Attempt attempt = tls_outcome(SSL_read(ssl_.get(), data, size));
    // Further records that have arrived come too. What stops this shows again at the next read.
    while (attempt.size > 0 && attempt.size < size && BIO_pending(SSL_get_rbio(ssl_.get())) > 0) {
      const int more = SSL_read(ssl_.get(), data + attempt.size, size - attempt.size);
      ERR_clear_error();
      if (more <= 0) break;
      attempt.size += more;
    }
    return attempt;
  }
  const ssize_t got = recv(fd(), data, size, MSG_DONTWAIT);
  if (got >= 0) return {static_cast<std::size_t>(got)};
  if (errno != EAGAIN) throw_socket_error();
  return {.wait = POLLIN};
}

Stream::Attempt Stream::try_write(std::string_view bytes) {
  if (ssl_) {
    const std::lock_guard lock(*ssl_mutex_);
    return tls_outcome(SSL_write(ssl_.get(), bytes.data(), bytes.size()));
  }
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
    if (attempt.size > 0 && read_check_) read_check_();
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

// A guest that has closed its end still wants its last bytes sent.
void Stream::await_room(short event) { wait_for({{fd(), event}}, {.ended = interrupts_.ended}, deadline_); }

void Stream::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const Attempt attempt = try_write(bytes);
    bytes.remove_prefix(attempt.size);
    if (attempt.wait) {
      await_room(attempt.wait);
    } else if (attempt.size == 0) {
      throw NetworkError(EPIPE, "the peer closed the connection");
    }
  }
  while (ssl_ && !try_flush()) await_room(POLLOUT);
}

bool Stream::try_flush() {
  const std::lock_guard lock(*ssl_mutex_);
  BIO* output = SSL_get_wbio(ssl_.get());
  if (BIO_flush(output) > 0) return true;
  if (!BIO_should_retry(output)) throw_socket_error();
  return false;
}

void Stream::finish_writing() {
  if (ssl_) {
    const auto is_closed = [this] {
      const std::lock_guard lock(*ssl_mutex_);
      if (!(SSL_get_shutdown(ssl_.get()) & SSL_SENT_SHUTDOWN)) SSL_shutdown(ssl_.get());
      ERR_clear_error();
      return BIO_flush(SSL_get_wbio(ssl_.get())) > 0 || !BIO_should_retry(SSL_get_wbio(ssl_.get()));
    };
    while (!is_closed()) wait_for({{fd(), POLLOUT}}, interrupts_, deadline_);
  }
  shutdown(fd(), SHUT_WR);
}

bool Stream::splice_to(Stream& to, std::uint64_t most, const std::function<void(std::size_t)>& moved) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) < 0) throw_socket_error();
  const Fd outlet(ends[0]), inlet(ends[1]);
  fcntl(inlet.get(), F_SETPIPE_SZ, kBufferSize);
  while (most > 0) {
    const std::optional<std::size_t> taken =
        try_splice(fd(), inlet.get(), std::min<std::uint64_t>(most, kBufferSize));
    if (taken == 0) return false;
    if (!taken) {
      wait_for({{fd(), POLLIN}}, interrupts_, deadline_);
      continue;
    }
    if (read_check_) read_check_();
    moved(*taken);
    most -= *taken;
    for (std::size_t left = *taken; left > 0;) {
      const std::optional<std::size_t> given = try_splice(outlet.get(), to.fd(), left);
      if (!given) to.await_room(POLLOUT);
      left -= given.value_or(0);
    }
  }
  return true;
}

void Stream::start_tls(Ssl ssl) {
  ssl_ = std::move(ssl);
  ssl_mutex_ = std::make_unique<std::mutex>();
  SSL_set0_wbio(ssl_.get(), buffered_socket(fd()));
  BIO* received = BIO_new_mem_buf(pending().data(), pending().size());
  if (!received) throw std::bad_alloc();
  BIO_set_mem_eof_return(received, -1);
  SSL_set0_rbio(ssl_.get(), received);
  consume(pending().size());
  const bool wants_more = tls_outcome(SSL_do_handshake(ssl_.get())).wait != 0;
  if (!wants_more || BIO_pending(received) > 0)
    throw NetworkError(EPROTO, "the TLS handshake is out of order");
  SSL_set0_rbio(ssl_.get(), SSL_get_wbio(ssl_.get()));
  BIO_up_ref(SSL_get_wbio(ssl_.get()));
  for (;;) {
    const Attempt attempt = tls_outcome(SSL_do_handshake(ssl_.get()));
    if (attempt.size > 0) return;
    if (!attempt.wait) throw NetworkError(ECONNRESET, "the peer closed the connection in the TLS handshake");
    wait_for({{fd(), attempt.wait}}, interrupts_, deadline_);
  }
}

}  // namespace cordon::egress
