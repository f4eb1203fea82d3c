// The framing of one guest thread's requests (vmm::BrokerStream). The bytes are untrusted.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
// Boost 1.74 needs <utility> first.
#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>

#include "base/fd.hpp"

namespace cordon::broker {

// Bounds the bytes that one action makes the controller hold, over all its streams and calls.
class Budget {
 public:
  using Share = std::shared_ptr<void>;  // gives its bytes back when the last copy goes

  explicit Budget(std::uint64_t bytes) : left_(std::make_shared<std::uint64_t>(bytes)) {}
  // Empty if too little is left. Small amounts are free: the limits on streams and calls bound those.
  std::optional<Share> take(std::uint64_t bytes);

 private:
  std::shared_ptr<std::uint64_t> left_;
};

struct GuestRequest {
  std::string bytes;
  std::uint64_t size = 0;  // more than `bytes` holds if the request was too large and only its start was kept
  Budget::Share share;
};

// Owns the socket, the request that is arriving and the reply that is leaving.
class RequestStream : public std::enable_shared_from_this<RequestStream> {
 public:
  struct Events {
    std::function<void(RequestStream&, GuestRequest)> request;  // answer with reply(), now or later
    std::function<void(RequestStream&)> closed;  // by the guest, or because it broke the framing
  };

  RequestStream(boost::asio::io_context& io, Fd socket, Budget budget, std::uint64_t max_request,
                Events events);

  void start() { read(); }
  void reply(std::string head, std::string body = {}, Budget::Share share = {});
  // No event follows.
  void close();

 private:
  void read();
  void take_buffered();
  void begin_request();
  void hang_up();

  boost::asio::local::stream_protocol::socket socket_;
  Budget budget_;
  std::uint64_t max_request_;
  Events events_;

  std::array<char, 16384> buffer_;
  std::size_t buffered_ = 0;
  std::optional<GuestRequest> incoming_;
  std::uint64_t missing_ = 0;  // of the incoming request
  std::uint64_t to_keep_ = 0;
  bool owes_reply_ = false;
  bool writing_ = false;
  bool paused_ = false;  // until the write ends
  std::string head_;
  std::string body_;
};

}  // namespace cordon::broker
