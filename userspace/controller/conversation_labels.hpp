#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "userspace/common/violation.hpp"

namespace cordon::controller {

// The labels of one caller's conversation, in a file that any number of controllers may share. It has one
// line of JSON for each label, and is removed once no action has used it for kLifetime.
class ConversationLabels {
 public:
  static constexpr std::chrono::days kLifetime{90};

  ConversationLabels(std::string folder, const std::string& caller, const std::string& conversation_id);

  // These two throw Error.
  std::vector<HeldLabel> load() const;
  void add(const HeldLabel& label) const;

 private:
  void forget_old_conversations() const;

  std::string folder_;
  std::string path_;
};

}  // namespace cordon::controller
