#pragma once

#include <cstdint>
#include <vector>

#include "userspace/audit/log.hpp"
#include "userspace/audit/store.hpp"

namespace cordon::audit {

// The oldest rotated segments, where the options no longer keep them.
struct Expired {
  std::vector<std::uint64_t> segments;
  std::uint64_t last_seq = 0;
};

// Age alone never removes what a sink has yet to deliver or has set aside. The size limit does, since a full
// disk stops actions, and the sink then logs a gap.
Expired find_expired(const Store& store, const LogOptions& options);

void remove_segments(const Store& store, const Expired& expired);

}  // namespace cordon::audit
