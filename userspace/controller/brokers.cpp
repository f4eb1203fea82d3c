#include "userspace/controller/brokers.hpp"

#include "userspace/common/json.hpp"

namespace cordon::controller {
namespace {

broker::ScreenMode screen_mode(const policy::Policy& policy, const ActionRequest& request) {
  using Mode = policy::Screen::Mode;
  if (request.is_program) return broker::ScreenMode::kOff;
  if (request.screen || policy.screen().mode == Mode::kBlock) return broker::ScreenMode::kBlock;
  return policy.screen().mode == Mode::kWarn ? broker::ScreenMode::kWarn : broker::ScreenMode::kOff;
}

broker::ToolVerdict to_verdict(const policy::ToolDecision& decision) {
  using Verdict = broker::ToolVerdict;
  const Verdict::Effect plain = decision.allowed ? Verdict::kAllow : Verdict::kDeny;
  return {decision.ask ? Verdict::kAsk : plain, decision.rule, decision.trial_rule};
}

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
  if (call.after_call) fields["after_call"] = {{"seq", call.after_call->seq}, {"tool", call.after_call->tool}};
  if (!call.approval.empty()) fields["approval"] = call.approval;
  if (!call.arguments.empty()) fields["arguments"] = call.arguments;
  return fields;
}

}  // namespace

std::string screen_settings(const policy::Policy& policy, const ActionRequest& request) {
  const broker::ScreenMode mode = screen_mode(policy, request);
  if (mode == broker::ScreenMode::kOff) return "";
  const auto list = [](const policy::ScreenList& names) {
    return Json{{"defaults", names.defaults}, {"names", names.names}};
  };
  const policy::Screen& screen = policy.screen();
  return dump_json({{"mode", mode == broker::ScreenMode::kBlock ? "block" : "warn"},
                    {"imports", list(screen.imports)},
                    {"builtins", list(screen.builtins)},
                    {"methods", list(screen.methods)}});
}

Brokers::Brokers(Services& services, const Caller& caller, const ActionRequest& request,
                 std::shared_ptr<const policy::Policy> policy, ViolationLedger& ledger, Recorder record)
    : services_(services),
      caller_(caller),
      request_(request),
      policy_(std::move(policy)),
      ledger_(ledger),
      record_(std::move(record)) {}

broker::Session& Brokers::tools() {
  if (tools_) return *tools_;
  const policy::Limits& limits = policy_->limits();
  broker::SessionOptions options{
      .tools = request_.tools,
      .approver = request_.approver,
      .decide = [this](std::string_view tool,
                       bool supplied) { return to_verdict(policy_->decide_tool(tool, supplied)); },
      .max_calls = limits.tool_calls,
      .max_value_bytes = limits.tool_call_size,
      .call_timeout = limits.tool_call_timeout,
      .record_arguments = policy_->recording().tool_arguments,
      .screen = screen_mode(*policy_, request_),
      .on_violation = [this](Violation violation) { ledger_.add(std::move(violation)); },
      .on_call = [this](const broker::CallRecord& call) { record_("tool_call", call_fields(call)); }};
  if (policy_->screen().mode != policy::Screen::Mode::kOff) options.screen_rule = policy_->screen().rule;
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
  for (const broker::CallRecord& call : tools_->calls()) summaries.push_back({call.seq, call.tool, call.status});
  return summaries;
}

}  // namespace cordon::controller
