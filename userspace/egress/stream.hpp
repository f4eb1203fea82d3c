// Each connection has a thread and reads as straight-line code. What makes that safe is here: every wait ends
// when the action does.
#pragma once

#include <openssl/types.h>

#include <chrono>
#include <functional>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "base/error.hpp"
#include "base/fd.hpp"

namespace cordon::egress {

// A connection failed. `code` is the errno for a guest that is still connecting.
struct NetworkError : Error {
  NetworkError(int code, const std::string& message) : Error(message), code(code) {}
  int code;
};

using Deadline = std::optional<std::chrono::steady_clock::time_point>;
inline Deadline after(std::chrono::seconds delay) { return std::chrono::steady_clock::now() + delay; }

// What cuts a wait short.
struct Interrupts {
  int ended = -1;  // readable once the action is over
  int guest = -1;  // hangs up once nobody wants the answer
};

struct Awaited {
  int fd;
  short events;
};

// Returns the first descriptor that is ready. Throws NetworkError when interrupted or late.
int wait_for(std::initializer_list<Awaited> any, Interrupts interrupts, Deadline deadline = {});

struct FreeSsl {
  void operator()(SSL* ssl) const;
};
using Ssl = std::unique_ptr<SSL, FreeSsl>;

// A socket with a read buffer and, after start_tls(), encryption. Failures throw NetworkError. One thread
// may read while another writes.
class Stream {
 public:
  static constexpr std::size_t kBufferSize = 256 << 10;
  static constexpr std::size_t kWorthSplicing = 64 << 10;

  Stream(Fd socket, Interrupts interrupts);

  int fd() const { return socket_.get(); }
  bool encrypted() const { return ssl_ != nullptr; }
  // What ALPN settled on, if anything.
  std::string_view agreed_protocol() const;
  void set_deadline(Deadline deadline) { deadline_ = deadline; }
  // It is called after bytes are read and before they can be used, and may throw NetworkError.
  void set_read_check(std::function<void()> check) { read_check_ = std::move(check); }

  std::string_view pending() const { return {buffer_.get() + begin_, end_ - begin_}; }
  void consume(std::size_t size) { begin_ += size; }
  // Adds to pending(). False at the end of the stream.
  bool fill();
  // Whether the peer has neither spoken nor closed.
  bool idle();

  void write(std::string_view bytes);
  void finish_writing();
  // Moves up to `most` bytes to `to` inside the kernel, and tells `moved` each amount. False if the stream
  // ends first. Neither may be encrypted, and nothing may be pending.
  bool splice_to(Stream& to, std::uint64_t most, const std::function<void(std::size_t)>& moved);

  // What is pending becomes the start of the handshake.
  void start_tls(Ssl ssl);

 private:
  struct Attempt {
    std::size_t size = 0;
    short wait = 0;  // if not zero, the event to wait for before trying again
  };

  Attempt try_read(char* data, std::size_t size);
  Attempt try_write(std::string_view bytes);
  Attempt tls_outcome(int result) const;
  // Whether all that OpenSSL has buffered is sent.
  bool try_flush();
  void await_room(short event);

  Fd socket_;
  Ssl ssl_;
  std::unique_ptr<std::mutex> ssl_mutex_;  // never held across a wait
  Interrupts interrupts_;
  Deadline deadline_;
  std::function<void()> read_check_;
  std::unique_ptr<char[]> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace cordon::egress
