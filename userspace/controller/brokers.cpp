#include "userspace/controller/brokers.hpp"

#include <algorithm>

#include "userspace/broker/from_policy.hpp"
#include "userspace/policy/citation.hpp"

namespace cordon::controller {
namespace {

audit::Entry call_entry(const broker::CallRecord& call, const policy::Policy& policy) {
  using enum audit::Field;
  const auto [reason, owner] = policy::cite(policy, {.kind = "tool", .target = call.tool, .rule = call.rule});
  return audit::ToolCallEntry()
      .set(kCallSeq, call.seq)
      .set(kTool, call.tool)
      .set(kStatus, call.status)
      .set(kDurationMs, call.duration_ms)
      .set(kRule, call.rule)
      .set(kRuleReason, reason)
      .set(kRuleOwner, owner)
      .set(kArgumentsSha256, call.arguments_sha256)
      .set(kArgumentsBytes, call.arguments_bytes)
      .set(kResultBytes, call.result_bytes)
      .set(kLine, call.line)
      .set_after_call(call.after_call)
      .set(kApproval, call.approval)
      .set(kArguments, call.arguments);
}

}  // namespace

Brokers::Brokers(Services& services, const Caller& caller, const ActionRequest& request,
                 std::shared_ptr<const policy::Policy> policy, ViolationLedger& ledger, ActionLabels& labels,
                 std::shared_ptr<egress::HostTable> host_names)
    : services_(services),
      caller_(caller),
      request_(request),
      policy_(std::move(policy)),
      ledger_(ledger),
      labels_(labels),
      host_names_(std::move(host_names)) {}

void Brokers::adopt(vmm::CellMessage message) {
  if (auto* calls = std::get_if<vmm::BrokerStream>(&message)) return tools().adopt(std::move(calls->stream));
  if (auto* names = std::get_if<vmm::NameQuery>(&message)) return egress().adopt(std::move(*names));
  if (auto* connect = std::get_if<vmm::Connect>(&message)) egress().adopt(std::move(*connect));
}

broker::ToolAccess& Brokers::tools() {
  if (tools_) return *tools_;
  broker::ToolAccessOptions options = broker::access_options(policy_, request_.screen);
  if (!request_.runtime->can_screen) options.screen = broker::ScreenMode::kOff;
  options.checker = &services_.worker_for({caller_});
  options.tools = request_.tools;
  options.approver = request_.approver;
  options.on_violation = [this](Violation violation) {
    labels_.explain(violation);
    ledger_.add(std::move(violation));
  };
  options.on_call = [this](const broker::CallRecord& call) { ledger_.record(call_entry(call, *policy_)); };
  labels_.restrict(options);
  return tools_.emplace(services_.io, std::move(options));
}

egress::NetworkAccess& Brokers::egress() {
  if (egress_) return *egress_;
  egress::Observer observer;
  observer.violation = [this](Violation violation) {
    violation.after_call = last_call();
    labels_.explain(violation);
    ledger_.add(std::move(violation));
  };
  observer.record = [this](const audit::Entry& entry) { ledger_.record(entry); };
  labels_.restrict(observer);
  egress_ = services_.egress.open(policy_, std::move(observer), host_names_);
  return *egress_;
}

void Brokers::finish() {
  if (tools_) tools_->finish();
  if (egress_) egress_->finish();
}

std::vector<ToolCallSummary> Brokers::calls() const {
  std::vector<ToolCallSummary> summaries;
  if (!tools_) return summaries;
  for (const broker::CallRecord& call : tools_->calls())
    summaries.push_back({call.seq, call.tool, call.status});
  return summaries;
}

policy::Usage Brokers::usage() const {
  policy::Usage usage;
  if (!tools_) return usage;
  for (const broker::CallRecord& call : tools_->calls()) {
    ++usage.tool_calls;
    usage.largest_call_bytes = std::max({usage.largest_call_bytes, call.arguments_bytes, call.result_bytes});
    usage.longest_call_ms = std::max(usage.longest_call_ms, static_cast<std::uint64_t>(call.duration_ms));
  }
  return usage;
}

}  // namespace cordon::controller
