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

// Gathers records into a batch and sees each one either taken by the receiver or set aside.
class Courier {
 public:
  // Waits out a failure, or throws to give up.
  using OnFailure = std::function<void(const std::string& error, std::chrono::milliseconds pause)>;

  Courier(const Store& store, const SinkConfig& config, std::stop_token stop, OnFailure on_failure);

  // Passes over a record of a type that the sink does not want. May shorten the record's texts.
  void add(Record& record, std::uint64_t segment);
  bool full() const;

  struct Delivery {
    std::uint64_t taken = 0;
    std::vector<SetAside> set_aside;
  };
  // After this or settle() throws, start again from the last settled position with a new Courier.
  Delivery deliver();
  std::optional<Position> settle(const Position& sent, bool wait) { return transport_->settle(sent, wait); }

 private:
  void deliver(std::span<Event> events, std::vector<SetAside>& set_aside);

  const Store& store_;
  const SinkConfig& config_;
  OnFailure on_failure_;
  std::unique_ptr<Transport> transport_;
  Backoff backoff_;
  std::string host_ = this_host();
  std::string formatted_;
  std::vector<Event> events_;  // the first `count_` are the batch; the rest lend their memory
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace cordon::audit
