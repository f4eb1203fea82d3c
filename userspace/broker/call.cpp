#include "userspace/broker/call.hpp"

#include <fmt/core.h>

#include "userspace/broker/catalogue.hpp"
#include "userspace/common/text.hpp"

namespace cordon::broker {
namespace {

constexpr std::size_t kMaxErrorBytes = 64 << 10;
constexpr const char* kNoSuchTool = "there is no such tool; list_tools() shows those there are";

}  // namespace

Call::Call(IoContext& io, const ToolAccessOptions& options, CallRecord record, Ended ended)
    : options_(options), record_(std::move(record)), ended_(std::move(ended)), deadline_(io) {}

const Tool* Call::find_tool() const {
  if (!options_.tools) return nullptr;
  const std::vector<Tool>& tools = options_.tools->tools();
  const auto found = std::ranges::find(tools, record_.tool, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

void Call::start(std::string arguments, bool whole) {
  whole_ = whole;
  const Tool* tool = find_tool();
  static const std::string none;
  const std::string& schema = tool == nullptr ? none : tool->input_schema;
  const std::size_t limit = options_.max_value_bytes;
  const ArgumentTests tests = options_.tests_for ? options_.tests_for(record_.tool) : nullptr;
  if (!options_.checker || !Worker::is_large(arguments.size()))
    return authorise(check_arguments(std::move(arguments), schema, limit, tests));

  // Only the call keeps the text, so one that ends while it waits for the thread costs no memory and no
  // check.
  const auto checked = std::make_shared<CheckedArguments>(CheckedArguments{std::move(arguments)});
  abandon_ = [checked] {};
  options_.checker->run(
      [wanted = std::weak_ptr(checked), schema, limit, tests] {
        if (const auto slot = wanted.lock())
          *slot = check_arguments(std::move(slot->text), schema, limit, tests);
      },
      [wanted = std::weak_ptr(checked), call = weak_from_this()] {
        const auto self = call.lock();
        if (self && self->ended_) self->authorise(std::move(*wanted.lock()));
      });
}

void Call::authorise(CheckedArguments arguments) {
  record_.arguments_sha256 = std::move(arguments.sha256);
  if (options_.record_arguments) record_.arguments = arguments.text;
  const bool supplied = find_tool() != nullptr;
  const std::string outage = supplied || !options_.tools ? "" : options_.tools->outage_of(record_.tool);
  if (!outage.empty() && options_.decide(record_.tool, true).effect != ToolVerdict::kDeny)
    return reject("its server is unavailable. " + outage);
  if (const std::string intended = supplied ? "" : intended_tool(options_, record_.tool); !intended.empty())
    return reject("there is no such tool; did you mean \"" + intended + "\"?");
  ToolVerdict verdict = options_.decide(record_.tool, supplied);
  record_.rule = verdict.rule;
  if (verdict.effect == ToolVerdict::kDeny) return refuse(supplied ? verdict.reason : kNoSuchTool);
  if (!supplied) return reject(kNoSuchTool);
  if (arguments.problem) return reject(*arguments.problem);
  if (options_.restrict) verdict = options_.restrict(std::move(verdict), record_.tool, arguments.objections);
  record_.rule = verdict.rule;
  if (verdict.effect == ToolVerdict::kDeny) return refuse(verdict.reason);
  if (!verdict.trial_rule.empty()) report(verdict.trial_rule, "", true);

  ToolCall request{record_.seq, record_.tool, std::move(arguments.text), record_.line, verdict.reason};
  request.whole = whole_;
  if (verdict.effect == ToolVerdict::kAsk) return ask(std::move(request));
  dispatch(request);
}

void Call::ask(ToolCall request) {
  record_.approval = "unanswered";
  const std::string why = request.reason.empty() ? "" : request.reason + "; ";
  if (!options_.approver) return refuse(why + "it needs approval, and there is nobody to ask");
  const auto asked = std::make_shared<const ToolCall>(std::move(request));
  Cancel withdraw =
      options_.approver->ask(*asked, record_.rule, [call = weak_from_this(), asked, why](bool approved) {
        const auto self = call.lock();
        if (!self || !self->ended_ || self->record_.approval != "unanswered") return;
        self->abandon_ = {};
        self->record_.approval = approved ? "approved" : "refused";
        if (!approved) return self->refuse(why + "it needs approval, which was not given");
        self->dispatch(*asked);
      });
  if (ended_ && record_.approval == "unanswered") abandon_ = std::move(withdraw);
}

void Call::dispatch(const ToolCall& request) {
  if (options_.before_dispatch) {
    if (const ToolVerdict last = options_.before_dispatch(record_.tool); last.effect == ToolVerdict::kDeny) {
      record_.rule = last.rule;
      return refuse(last.reason);
    }
  }
  Cancel abandon = options_.tools->call(request, [call = weak_from_this()](ToolReply reply) {
    const auto self = call.lock();
    if (!self || !self->ended_) return;
    self->abandon_ = {};
    self->record_.result_bytes = reply.text.size();
    const std::string& tool = self->record_.tool;
    if (!reply.ok)
      return self->end("error",
                       {.text = tool + " failed: " + shorten(reply.text, kMaxErrorBytes), .from_tool = true});
    if (reply.text.size() > self->options_.max_value_bytes)
      return self->end("error", {.text = fmt::format("{} returned {} bytes, and the limit is {}", tool,
                                                     reply.text.size(), self->options_.max_value_bytes)});
    self->end("ok", {ReplyKind::kValue, std::move(reply.text), true});
  });
  if (!ended_) return;
  abandon_ = std::move(abandon);
  deadline_.set(options_.call_timeout, [this] {
    const std::chrono::duration<double> limit = options_.call_timeout;
    end("timeout", {.text = fmt::format("{} timed out: no answer in {:g} s", record_.tool, limit.count())});
  });
}

void Call::report(const std::string& rule, std::string reason, bool trial) {
  if (options_.on_violation) options_.on_violation(tool_violation(record_, rule, std::move(reason), trial));
}

void Call::refuse(const std::string& reason) {
  report(record_.rule, reason, false);
  end("denied",
      {ReplyKind::kDenied, fmt::format("{} was refused by the rule {}{}{}. {}", record_.tool, record_.rule,
                                       reason.empty() ? "" : ": ", reason, kNoRetry)});
}

void Call::reject(const std::string& problem) {
  end("invalid", {.text = record_.tool + " was not called: " + problem});
}

void Call::cancel() { end("cancelled", {.text = record_.tool + " was cancelled"}); }

void Call::end(const char* status, CallReply reply) {
  const auto self = shared_from_this();
  const Ended ended = std::exchange(ended_, {});
  if (!ended) return;
  deadline_.cancel();
  if (abandon_) std::exchange(abandon_, {})();
  record_.status = status;
  record_.duration_ms = std::chrono::duration<double, std::milli>(Clock::now() - began_).count();
  ended(record_, std::move(reply));
}

Violation tool_violation(const CallRecord& call, std::string rule, std::string reason, bool trial) {
  return {.kind = "tool",
          .operation = "call",
          .target = call.tool,
          .rule = std::move(rule),
          .enforcer = "broker",
          .line = call.line == 0 ? std::nullopt : std::optional(call.line),
          .after_call = call.after_call,
          .reason = std::move(reason),
          .trial = trial};
}

}  // namespace cordon::broker
