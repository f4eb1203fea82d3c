// The two ends of one file of the chain, read in time that does not grow with the file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "userspace/audit/record.hpp"
#include "userspace/audit/store.hpp"

namespace cordon::audit {

// What the next record is chained to.
struct Head {
  std::uint64_t seq = 0;
  std::string sha256{kNoRecord};
  bool operator==(const Head&) const = default;
};

// How a file ends.
struct Tail {
  std::optional<Head> head;       // the last record's seq and the last whole line's hash
  std::size_t damaged_lines = 0;  // whole lines after that record
  std::string torn;               // what follows the last newline
};

Tail read_tail(const Fd& file);

// Zero if the file does not begin with a record.
std::uint64_t read_first_seq(const Fd& file);

// The head that the rotated files leave, for a log that is itself empty.
Head rotated_head(const Store& store);

// The head of the whole log, as it is now.
Head current_head(const Store& store);

}  // namespace cordon::audit
