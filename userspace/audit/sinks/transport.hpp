#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "userspace/audit/config.hpp"
#include "userspace/audit/sink_state.hpp"

namespace cordon::audit {

// A record, formatted and framed for one receiver.
struct Event {
  std::uint64_t seq = 0;
  std::string bytes;  // as they go on the wire
  std::string host;   // that wrote the record
};

// A receiver's answer to a batch. Whatever it does not mention was taken.
struct Receipt {
  std::vector<std::size_t> again;  // indexes, ascending, to send again after a pause
  std::vector<SetAside> set_aside;
  // Some event spoils the batch: send it in parts, cutting around `suspect` if the receiver names one.
  bool split = false;
  std::optional<std::size_t> suspect;
  std::string error;
  std::chrono::milliseconds retry_after{0};
};

// One protocol. Every call blocks, and ends early when the stop token it was made with is stopped.
class Transport {
 public:
  virtual ~Transport() = default;

  // Frames an event that the sink's format has made of `record`.
  virtual void frame(std::string& out, const Record& record, std::string_view event) = 0;

  // Throwing Error, here or from settle(), means that all since the last settled position must be sent again.
  virtual Receipt send(std::span<const Event> events) = 0;

  // Given how far the log has been sent, says how far it has arrived, if there is news. With `wait`, it
  // returns only once all of it has.
  virtual std::optional<Position> settle(const Position& sent, bool /*wait*/) { return sent; }
};

std::unique_ptr<Transport> make_syslog_transport(const SinkConfig& config, std::stop_token stop);
std::unique_ptr<Transport> make_splunk_transport(const SinkConfig& config, std::stop_token stop);
std::unique_ptr<Transport> make_otlp_transport(const SinkConfig& config, std::stop_token stop);
std::unique_ptr<Transport> make_elasticsearch_transport(const SinkConfig& config, std::stop_token stop);

}  // namespace cordon::audit
