#pragma once

#include <map>
#include <string>

#include "userspace/common/json_fwd.hpp"
#include "userspace/policy/review/replay.hpp"

namespace cordon::cli {

// Follows the log, and works out the labels that each action would have held under a candidate policy: those
// of the same names that it did hold, and those that the candidate gives for what it did.
class LabelTrail {
 public:
  explicit LabelTrail(policy::Replayer& replayer) : replayer_(replayer) {}

  // Takes every record, in order.
  void hear(const Json& record);
  // Fills in the labels and the arguments of the operation that the last record holds.
  void follow(const Json& record, policy::LoggedOperation& operation);

 private:
  struct Action {
    unsigned labels = 0;
    std::string conversation;
  };

  void give(Action& action, unsigned labels);

  policy::Replayer& replayer_;
  std::map<std::string, Action> running_;
  std::map<std::string, unsigned> conversations_;
};

}  // namespace cordon::cli
