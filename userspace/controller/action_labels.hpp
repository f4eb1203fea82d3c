#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "userspace/broker/tool_access.hpp"
#include "userspace/controller/cell_labels.hpp"
#include "userspace/controller/conversation_labels.hpp"
#include "userspace/controller/origin.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {

class Job;

// One action's part in its cell's labels. It brings those of the request and the conversation, gives those of
// tools and hosts, logs and stores each new one, and says in a violation where they came from.
class ActionLabels {
 public:
  // What is wrong with a request's labels, or null.
  static const char* find_fault(const std::vector<HeldLabel>& requested);

  // Throws Error.
  ActionLabels(Services& services, Job& job, const Origin& origin, std::shared_ptr<CellLabels> labels,
               const std::vector<HeldLabel>& requested);

  const std::shared_ptr<CellLabels>& of_cell() const { return labels_; }
  const std::vector<HeldLabel>& listed() const { return labels_->listed; }
  std::vector<std::string> names() const;
  // Logs the labels that the request was the first to give. Call it after action_start.
  void log_requested();

  // For the kernel's report of an operation that gave labels.
  void hear(policy::LabelSet gained, std::uint32_t operation, const std::string& target);
  // Takes in what the enforcer has given meanwhile. Call it before any output goes to the caller. False if
  // the labels cannot be stored: the job then ends, and its output must be dropped.
  bool catch_up();
  // Adds the labels and the reason, if a restriction caused it.
  void explain(Violation& violation);

  void restrict(broker::ToolAccessOptions& options);
  void restrict(egress::Observer& observer);

 private:
  void add(policy::LabelSet gained, const std::string& kind, const std::string& target);
  void store(const HeldLabel& label);
  // The verdict, and the reason if it withholds a label.
  std::pair<cordon_verdict, std::string> use(cordon_marks marks, const std::string& kind,
                                             const std::string& target);
  std::vector<HeldLabel> chain_of(const policy::ActiveRestriction& restriction) const;
  broker::ToolVerdict narrow(broker::ToolVerdict verdict, std::string_view tool,
                             const policy::Objections& objections);

  Services& services_;
  Job& job_;
  std::shared_ptr<CellLabels> labels_;
  std::optional<ConversationLabels> conversation_;
  std::set<std::string> stored_;  // in the conversation
  std::vector<HeldLabel> unlogged_;
  bool is_lost_ = false;
};

// The reason for a refusal under a rule with RuleName::withholds_label.
inline constexpr const char* kWithheldLabel =
    "it would give a label that closes a file or socket in use; close that first, or use another action";

}  // namespace cordon::controller
