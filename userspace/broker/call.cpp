#include "userspace/broker/call.hpp"

#include <fmt/core.h>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <mutex>

#include "userspace/common/text.hpp"

namespace cordon::broker {
namespace {

// Larger arguments are checked on another thread, so that they hold up no other action.
constexpr std::size_t kInlineCheckBytes = 64 << 10;
constexpr std::size_t kMaxErrorBytes = 64 << 10;
constexpr const char* kNoSuchTool = "there is no such tool; list_tools() shows those there are";

boost::asio::thread_pool& checking_thread() {
  // Never destroyed: exit need not wait for a check that nobody wants.
  static auto* const pool = new boost::asio::thread_pool(1);
  return *pool;
}

}  // namespace

// The checking thread's way back to the event loop, which may be gone once the call has ended.
struct Call::ReturnPath {
  std::mutex mutex;
  boost::asio::io_context* io = nullptr;
  std::string arguments;
};

Call::Call(boost::asio::io_context& io, const SessionOptions& options, CallRecord record, Ended ended)
    : io_(io), options_(options), record_(std::move(record)), ended_(std::move(ended)), deadline_(io) {}

const Tool* Call::find_tool() const {
  if (!options_.tools) return nullptr;
  const std::vector<Tool>& tools = options_.tools->tools();
  const auto found = std::ranges::find(tools, record_.tool, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

void Call::start(std::string arguments) {
  const Tool* tool = find_tool();
  static const std::string none;
  const std::string& schema = tool == nullptr ? none : tool->input_schema;
  if (arguments.size() <= kInlineCheckBytes) return authorise(check_arguments(std::move(arguments), schema));

  const auto path = std::make_shared<ReturnPath>();
  path->io = &io_;
  path->arguments = std::move(arguments);
  abandon_ = [path] {
    const std::lock_guard lock(path->mutex);
    path->io = nullptr;
    std::string().swap(path->arguments);
  };
  boost::asio::post(checking_thread(), [path, schema, call = weak_from_this()] {
    std::unique_lock lock(path->mutex);
    std::string text = std::move(path->arguments);
    lock.unlock();
    CheckedArguments checked = check_arguments(std::move(text), schema);
    lock.lock();
    if (path->io == nullptr) return;
    boost::asio::post(*path->io, [call, checked = std::move(checked)]() mutable {
      if (const auto self = call.lock(); self && self->ended_) self->authorise(std::move(checked));
    });
  });
}

void Call::authorise(CheckedArguments arguments) {
  record_.arguments_sha256 = std::move(arguments.sha256);
  if (options_.record_arguments) record_.arguments = arguments.text;
  const bool supplied = find_tool() != nullptr;
  const ToolVerdict verdict = options_.decide(record_.tool, supplied);
  record_.rule = verdict.rule;
  if (verdict.effect == ToolVerdict::kDeny) return refuse(supplied ? "" : kNoSuchTool);
  if (!supplied) return reject(kNoSuchTool);
  if (!arguments.problem.empty()) return reject(arguments.problem);
  if (!verdict.trial_rule.empty()) report(verdict.trial_rule, "", true);

  ToolCall request{record_.seq, record_.tool, std::move(arguments.text), record_.line};
  if (verdict.effect == ToolVerdict::kAsk) return ask(std::move(request));
  dispatch(request);
}

void Call::ask(ToolCall request) {
  record_.approval = "unanswered";
  if (!options_.approver) return refuse("it needs approval, and there is nobody to ask");
  const auto asked = std::make_shared<const ToolCall>(std::move(request));
  Cancel withdraw =
      options_.approver->ask(*asked, record_.rule, [call = weak_from_this(), asked](bool approved) {
        const auto self = call.lock();
        if (!self || !self->ended_ || self->record_.approval != "unanswered") return;
        self->abandon_ = {};
        self->record_.approval = approved ? "approved" : "refused";
        if (!approved) return self->refuse("it needs approval, which was not given");
        self->dispatch(*asked);
      });
  if (ended_ && record_.approval == "unanswered") abandon_ = std::move(withdraw);
}

void Call::dispatch(const ToolCall& request) {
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
  deadline_.expires_after(options_.call_timeout);
  deadline_.async_wait([call = weak_from_this()](boost::system::error_code error) {
    const auto self = call.lock();
    if (error || !self || !self->ended_) return;
    const std::chrono::duration<double> limit = self->options_.call_timeout;
    self->end("timeout",
              {.text = fmt::format("{} timed out: no answer in {:g} s", self->record_.tool, limit.count())});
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

void Call::end(const char* status, CallOutcome outcome) {
  const auto self = shared_from_this();
  const Ended ended = std::exchange(ended_, {});
  if (!ended) return;
  if (abandon_) std::exchange(abandon_, {})();
  record_.status = status;
  record_.duration_ms =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began_).count();
  ended(record_, std::move(outcome));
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
