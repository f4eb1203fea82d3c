// What a file says about a rule: its name, its reason, its owner and its end.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "userspace/common/time.hpp"

namespace cordon {
class TableReader;
}

namespace cordon::policy {

// Any of them may be left out.
struct RuleNote {
  std::string id;
  std::string reason;
  std::string owner;
  // What the rule allows ends then. What it refuses stays refused, and is only due for review.
  std::optional<Time> expires;

  bool empty() const { return id.empty() && reason.empty() && owner.empty() && !expires; }
};

// Asks `table` for the four keys.
RuleNote read_note(TableReader& table);

// 1 to 64 letters, digits, '-', '_' and '.'.
bool is_plain_name(std::string_view text);
// Throws Error unless it is one.
std::string plain_name(std::string_view text);

// The date alone if the time is midnight in UTC.
std::string expiry_text(Time time);

}  // namespace cordon::policy
