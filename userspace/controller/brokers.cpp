#include "userspace/controller/brokers.hpp"

#include "userspace/broker/from_policy.hpp"
#include "userspace/common/json.hpp"

namespace cordon::controller {
namespace {

Json call_fields(const broker::CallRecord& call) {
  Json fields = {{"call_seq", call.seq},
                 {"tool", call.tool},
                 {"status", call.status},
                 {"duration_ms", call.duration_ms},
                 {"rule", call.rule},
                 {"arguments_sha256", call.arguments_sha256},
                 {"arguments_bytes", call.arguments_bytes},
                 {"result_bytes", call.result_bytes}};
  if (call.line) fields["line"] = call.line;
  if (call.after_call)
    fields["after_call"] = {{"seq", call.after_call->seq}, {"tool", call.after_call->tool}};
  if (!call.approval.empty()) fields["approval"] = call.approval;
  if (!call.arguments.empty()) fields["arguments"] = call.arguments;
  return fields;
}

}  // namespace

Brokers::Brokers(Services& services, const Caller& caller, const ActionRequest& request,
                 std::shared_ptr<const policy::Policy> policy, ViolationLedger& ledger, Recorder record)
    : services_(services),
      caller_(caller),
      request_(request),
      policy_(std::move(policy)),
      ledger_(ledger),
      record_(std::move(record)) {}

void Brokers::adopt(vmm::CellMessage message) {
  if (auto* calls = std::get_if<vmm::Lane>(&message)) return tools().adopt(std::move(calls->stream));
  if (auto* names = std::get_if<vmm::NameService>(&message)) return egress().adopt(std::move(*names));
  if (auto* connect = std::get_if<vmm::Connect>(&message)) egress().adopt(std::move(*connect));
}

broker::Session& Brokers::tools() {
  if (tools_) return *tools_;
  broker::SessionOptions options = broker::session_options(policy_, request_.screen);
  if (!request_.runtime->takes_code) options.screen = broker::ScreenMode::kOff;
  options.checker = &services_.worker_for({caller_});
  options.tools = request_.tools;
  options.approver = request_.approver;
  options.on_violation = [this](Violation violation) { ledger_.add(std::move(violation)); };
  options.on_call = [this](const broker::CallRecord& call) { record_("tool_call", call_fields(call)); };
  return tools_.emplace(services_.io, std::move(options));
}

egress::Session& Brokers::egress() {
  if (egress_) return *egress_;
  egress::Observer observer;
  observer.violation = [this](Violation violation) {
    violation.after_call = last_call();
    ledger_.add(std::move(violation));
  };
  observer.record = record_;
  egress_ = services_.egress.open(policy_, caller_.uid, caller_.gid, std::move(observer));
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

}  // namespace cordon::controller
