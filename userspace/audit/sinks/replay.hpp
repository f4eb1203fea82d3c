// Deliveries that an operator asks for. They leave the sink's position alone, and throw Error if the receiver
// fails.
#pragma once

#include <cstdint>

#include "userspace/audit/search.hpp"
#include "userspace/audit/sinks/courier.hpp"

namespace cordon::audit {

struct SeqRange {
  std::uint64_t first = 1;
  std::uint64_t last = UINT64_MAX;
};

Courier::Delivery replay(const Store& store, const SinkConfig& sink, const Query& query, SeqRange range);

// What is refused again stays set aside.
Courier::Delivery replay_set_aside(const Store& store, const SinkConfig& sink);

// Sends one event of type sink_test, which is in no log. Returns its id.
std::string send_test_event(const Store& store, SinkConfig sink);

}  // namespace cordon::audit
