#pragma once

#include <memory>
#include <optional>

#include "userspace/broker/tool_access.hpp"
#include "userspace/controller/action_labels.hpp"
#include "userspace/controller/runner.hpp"
#include "userspace/controller/services.hpp"
#include "userspace/controller/violation_ledger.hpp"
#include "userspace/policy/trial_limits.hpp"

namespace cordon::controller {

// One action's use of the tool broker and the egress broker. Each opens when the guest first needs it.
class Brokers {
 public:
  Brokers(Services& services, const Caller& caller, const ActionRequest& request,
          std::shared_ptr<const policy::Policy> policy, ViolationLedger& ledger, ActionLabels& labels,
          std::shared_ptr<egress::HostTable> host_names);

  // Takes the stream of a message that is for a broker, and ignores any other.
  void adopt(vmm::CellMessage message);
  // Reports whatever is outstanding, and ends nothing.
  void catch_up() {
    if (egress_) egress_->catch_up();
  }
  // Cancels its tool calls, and takes no more.
  void finish_tools() { tools().finish(); }
  bool has_connections() const { return egress_ && egress_->has_connections(); }
  // Call once no guest process runs.
  void finish();

  std::optional<CallReference> last_call() const { return tools_ ? tools_->last_delivered() : std::nullopt; }
  bool blocked() const { return tools_ && tools_->blocked(); }
  std::vector<ToolCallSummary> calls() const;
  std::vector<std::string> take_results() {
    return tools_ ? tools_->take_results() : std::vector<std::string>();
  }
  // Only the figures for tool calls are set.
  policy::Usage usage() const;

 private:
  broker::ToolAccess& tools();
  egress::NetworkAccess& egress();

  Services& services_;
  const Caller& caller_;
  const ActionRequest& request_;
  std::shared_ptr<const policy::Policy> policy_;
  ViolationLedger& ledger_;
  ActionLabels& labels_;
  std::shared_ptr<egress::HostTable> host_names_;  // null outside a session
  std::optional<broker::ToolAccess> tools_;
  std::unique_ptr<egress::NetworkAccess> egress_;
};

}  // namespace cordon::controller
