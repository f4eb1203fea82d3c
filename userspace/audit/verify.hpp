#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/audit/segment.hpp"
#include "userspace/audit/sink_state.hpp"

namespace cordon::audit {

// The first place where the chain does not hold.
struct Damage {
  std::string kind;       // altered, missing, reordered, torn or truncated
  std::uint64_t seq = 0;  // of the first record affected
  std::string message;
  std::string file;
  std::uint64_t line = 0;  // in that file, from 1
};

// How far the chain holds.
struct Verification {
  // Whether an anchor vouches for the last record. A sink's position cannot, as it lies beside the log.
  bool end_is_proven() const { return !damage && !anchors_held.empty() && anchors_held.back() == head; }
  std::uint64_t anchored_through() const { return anchors_held.empty() ? 0 : anchors_held.back().seq; }

  std::uint64_t records = 0;
  std::uint64_t first_seq = 0;
  std::uint64_t gaps = 0;  // records that admit to a loss
  Head head;
  std::vector<Head> anchors_held;   // in order
  std::vector<SinkPosition> sinks;  // that the log was held against
  std::string sinks_error;          // why it could not be
  std::optional<Damage> damage;
};

// An anchor is a head that was noted somewhere safe, written SEQ:SHA256.
std::string format_anchor(const Head& head);
Head parse_anchor(std::string_view text);

// Whether it is damage to this log that it does not hold one of them.
enum class Anchors { kOfThisLog, kOfAnyLog };

// Follows the chain to the first damage. The chain cannot vouch for its own end; an anchor does.
Verification verify(const Store& store, std::vector<Head> anchors = {}, Anchors whose = Anchors::kOfThisLog);

}  // namespace cordon::audit
