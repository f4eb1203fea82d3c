// The effective policy as rows, for `policy show` and `policy diff`.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "userspace/policy/layer.hpp"

namespace cordon::policy {

// One value that the layers decide together.
struct Setting {
  std::string key;
  std::string value;
  std::string origin;
  std::uint64_t latitude = 0;        // more lets an action do more
  std::set<std::string> safeguards;  // and so do fewer of these

  bool is_looser_than(const Setting& other) const;
};

// Always the same keys, in the same order.
std::vector<Setting> settings_of(const Policy& policy);

// One list entry, as its file has it.
struct WrittenRule {
  std::string key;
  std::string value;
  SourcePosition at;
};

// The rules of one layer. An empty list that allows nothing gives a row too.
std::vector<WrittenRule> rules_of(const Layer& layer);

}  // namespace cordon::policy
