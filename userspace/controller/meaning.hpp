// Hashes of what policy files say, for comparing hosts. Comments, layout, order, file names, the units of
// limits, and a rule's id, reason and owner do not count.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "userspace/policy/policy.hpp"

namespace cordon::controller {

// It remembers each file, since many profiles share their ceilings.
class Meanings {
 public:
  std::string sha256(const std::vector<std::shared_ptr<const policy::Layer>>& layers);

 private:
  std::map<std::string, std::string> by_text_;
};

}  // namespace cordon::controller
