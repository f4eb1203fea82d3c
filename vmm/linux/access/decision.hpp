// What the policy says of an operation. Nothing here enforces or reports it: guard.hpp does.
#pragma once

#include "bpf/matcher.h"
#include "vmm/linux/files/resolver.hpp"

namespace cordon::vmm {

struct Decision {
  bool allowed() const { return verdict.allowed; }

  cordon_operation operation;
  cordon_verdict verdict;
  std::string target;
  bool by_name = false;  // refused for the name that the guest used, which no hook can know
  bool absent = false;   // a harmless probe: if refused, the file just seems not to exist
};

Decision refusal(cordon_operation operation, std::string target, unsigned rule = CORDON_RULE_DEFAULT_DENY);

Decision decide_file(cordon_operation operation, const Place& place, bool is_folder);
Decision decide_file(cordon_operation operation, const Location& location);
// For giving what is at `from` the name `to`, by link or rename.
Decision decide_new_name(cordon_operation operation, const Location& from, const Location& to);
Decision decide_symbolic_link(cordon_operation operation, const Location& location);

}  // namespace cordon::vmm
