#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "userspace/audit/segment.hpp"
#include "userspace/audit/store.hpp"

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
  std::uint64_t records = 0;
  std::uint64_t first_seq = 0;
  std::uint64_t gaps = 0;  // records that admit to a loss
  Head head;
  std::optional<Damage> damage;
};

// An anchor is a head that was noted somewhere safe, written SEQ:SHA256.
std::string format_anchor(const Head& head);
Head parse_anchor(std::string_view text);

// Follows the chain to the first damage. The chain cannot vouch for its own end; an anchor does.
Verification verify(const Store& store, const std::optional<Head>& anchor = {});

}  // namespace cordon::audit
