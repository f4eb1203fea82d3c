#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "userspace/audit/sinks/transport.hpp"

namespace cordon::audit {

// Pauses that double from 100 ms to 15 s, each shortened at random so that hosts do not return together.
class Backoff {
 public:
  std::chrono::milliseconds next();
  void reset() { *this = {}; }

 private:
  std::chrono::milliseconds ceiling_{100};
};

// Events that go in one request.
struct Batch {
  // With one largest event more, it is still under the 1 MB that many collectors allow.
  bool full() const { return events.size() >= 1000 || bytes >= (704 << 10); }

  std::vector<Event> events;
  std::size_t bytes = 0;
};

// Owns a sink's transport. It gathers records into a batch, and sees each one either taken by the receiver or
// set aside.
class Sender {
 public:
  // Waits out a failure, or throws to give up.
  using OnFailure = std::function<void(const std::string& error, std::chrono::milliseconds pause)>;

  Sender(const Store& store, const SinkConfig& config, std::stop_token stop, OnFailure on_failure);

  // Passes over a record of a type that the sink does not want. May shorten the record's texts.
  // One thread may add while another delivers.
  void add(Batch& batch, Record& record, std::uint64_t segment);

  struct Delivery {
    std::uint64_t taken = 0;
    std::vector<SetAside> set_aside;
  };
  // After this or settle() throws, start again from the last settled position with a new Sender.
  Delivery deliver(Batch batch);
  // Sends one event of type sink_test, which is in no log, and returns its id. Throws if it is not taken.
  std::string test();
  std::optional<Position> settle(const Position& sent, bool wait) { return transport_->settle(sent, wait); }

 private:
  void deliver(std::span<Event> events, std::vector<SetAside>& set_aside);
  void encode(Event& event, Record& record, std::string& formatted) const;
  Receipt send_test_event(const std::string& id);
  bool await_working_receiver(const std::string& refusal);

  const Store& store_;
  const SinkConfig& config_;
  OnFailure on_failure_;
  std::unique_ptr<Transport> transport_;
  Backoff backoff_;
  std::string host_ = this_host();
  std::string formatted_;
};

}  // namespace cordon::audit
