// HTTP/1 messages, parsed by Beast. The broker never forwards a head or a chunk's frame as it came: it writes
// out what it understood, so the far end cannot understand something else.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "userspace/common/http.hpp"
#include "userspace/egress/stream.hpp"

namespace cordon::egress {

struct MalformedMessage : NetworkError {
  explicit MalformedMessage(const std::string& cause) : NetworkError(EPROTO, "malformed HTTP: " + cause) {}
};

// Of a request or, if it has a status, a response.
struct Head {
  std::string method;
  std::string target;
  unsigned status = 0;
  std::string reason;
  int version = 11;
  HttpHeaders headers;

  std::size_t count(const char* name) const;
  void erase(const char* name);
};

std::string serialise(const Head& head);

// Reads one message. Throws MalformedMessage, or the stream's errors.
class MessageReader {
 public:
  enum Kind { kRequest, kResponse, kBodilessResponse };

  // Reads the head.
  MessageReader(Stream& stream, Kind kind);
  ~MessageReader();

  Head& head() { return head_; }
  bool chunked() const;
  bool keep_alive() const;
  bool done() const;
  // The next piece of the body, which lasts until the stream is next used. Empty at its end.
  std::string_view read_body();
  // If a large rest of the body can go to `to` just as it arrives, moves it there unread, and is then done.
  void splice_body(Stream& to, const std::function<void(std::size_t)>& moved);

  class Parser;

 private:
  Stream& stream_;
  Head head_;
  std::unique_ptr<Parser> parser_;
};

// Whether a client that began with these bytes speaks HTTP; nothing if that cannot be told yet.
std::optional<bool> looks_like_http(std::string_view bytes);

}  // namespace cordon::egress
