// How the MCP client reaches one server.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "userspace/api/mcp/servers_file.hpp"
#include "userspace/common/json_member.hpp"

namespace boost::asio {
class io_context;
}

namespace cordon::mcp {

// A result often holds its value twice, as text and as structuredContent.
inline constexpr std::size_t kMaxServerMessageBytes = 128 << 20;

// A tool's structured value stays text, to be passed on as it is. Throws Error.
inline ParsedAround parse_server_message(std::string_view text) {
  return parse_around(text, {"result", "structuredContent"}, "its message",
                      {.bytes = kMaxServerMessageBytes});
}

struct Outgoing {
  std::optional<std::int64_t> id;  // of a request
  std::string text;
  HttpHeaders headers;  // for HTTP
  bool opens_session = false;
};

// Never called from within a method of the transport, nor after its destruction, which they may cause.
struct TransportEvents {
  // The two parts that parse_server_message gives.
  std::function<void(Json message, std::string_view structured)> message;
  // That request will get no answer.
  std::function<void(std::int64_t id, const std::string& why)> failed;
  // The server sent something unreadable, which may or may not have been an answer.
  std::function<void(const std::string& why, bool like_answer)> garbled;
  // The server seems to have forgotten the session, and did not act on that request.
  std::function<void(std::int64_t id, const std::string& why)> expired;
  std::function<void(const std::string& why)> closed;
};

// Owns the way to one server: a process, or an HTTP session. Destroying it ends that.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual void send(Outgoing message) = 0;
  // Stops waiting for an answer.
  virtual void abandon(std::int64_t id) = 0;
};

// Starts the server's process. Throws Error.
std::shared_ptr<Transport> open_stdio(boost::asio::io_context& io, const ServerEntry& server,
                                      TransportEvents events);
std::shared_ptr<Transport> open_http(boost::asio::io_context& io, const ServerEntry& server,
                                     TransportEvents events);

}  // namespace cordon::mcp
