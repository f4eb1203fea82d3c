// Deliveries that an operator asks for. They leave the sink's position alone, and throw Error if the receiver
// fails.
#pragma once

#include <cstdint>

#include "userspace/audit/search.hpp"
#include "userspace/audit/sinks/sender.hpp"

namespace cordon::audit {

// Both ends are included.
struct SeqRange {
  std::uint64_t first = 1;
  std::uint64_t last = UINT64_MAX;
};

Sender::Delivery replay(const Store& store, const SinkConfig& sink, const Query& query, SeqRange range);

// What is refused again stays set aside.
Sender::Delivery replay_set_aside(const Store& store, const SinkConfig& sink);

// Sends one event of type sink_test, which is in no log. Returns its id.
std::string send_test_event(const Store& store, const SinkConfig& sink);

}  // namespace cordon::audit
