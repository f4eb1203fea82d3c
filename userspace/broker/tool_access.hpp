// The broker's side of one action: it serves the guest's tool calls and hears the screen's findings.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "userspace/broker/arguments.hpp"
#include "userspace/broker/tool.hpp"
#include "userspace/common/violation.hpp"
#include "userspace/common/worker.hpp"

namespace cordon::broker {

// The policy's answer for one tool name.
struct ToolVerdict {
  enum Effect { kDeny, kAsk, kAllow };
  Effect effect = kDeny;
  std::string rule;        // "file:line" or "default-deny"
  std::string trial_rule;  // a report-only ceiling that would have refused, if any
  std::string reason;
};

// One finished call, for the audit log and the result's `tool_calls`.
struct CallRecord {
  std::uint64_t seq = 0;
  std::string tool;
  std::string status;    // ok, error, invalid, denied, timeout or cancelled
  std::string approval;  // empty if none was needed; otherwise approved, refused or unanswered
  std::string rule;
  std::uint32_t line = 0;
  std::optional<CallReference> after_call;
  std::string arguments_sha256;  // of the arguments as compact JSON with sorted keys
  std::string arguments;         // JSON or empty; only for on_call, with record_arguments
  std::uint64_t arguments_bytes = 0;
  std::uint64_t result_bytes = 0;
  double duration_ms = 0;
};

enum class ScreenMode { kOff, kWarn, kBlock };

struct ToolAccessOptions {
  std::shared_ptr<ToolSource> tools;   // may be null
  std::shared_ptr<Approver> approver;  // null: the answer is no
  // `supplied` says whether `tools` has that name.
  std::function<ToolVerdict(std::string_view tool, bool supplied)> decide;
  // For a policy with labels or restrictions. The first must be safe to keep, and to call on any thread. The
  // second narrows a verdict. The third gives the tool's labels, and may still refuse.
  std::function<ArgumentTests(const std::string& tool)> tests_for;
  std::function<ToolVerdict(ToolVerdict, std::string_view tool, const Objections&)> restrict;
  std::function<ToolVerdict(const std::string& tool)> before_dispatch;
  std::uint64_t max_calls = 1000;
  std::uint64_t max_value_bytes = 64 << 20;         // each call's arguments, and its result
  std::chrono::milliseconds call_timeout{120'000};  // not counting the wait for an approval
  std::uint64_t max_display_bytes = 8 << 20;        // of all the action's notebook results
  Worker* checker = nullptr;  // checks large arguments, which would otherwise hold up the loop
  bool record_arguments = false;
  // Must be kOff unless the guest was given Code::screen.
  ScreenMode screen = ScreenMode::kOff;
  std::string screen_rule = "screen";
  // Refused calls and the screen's findings (kind "screen"; operation import, builtin, method or syntax).
  // They come with `line` and `after_call` set. Neither callback may destroy the ToolAccess.
  std::function<void(Violation)> on_violation;
  std::function<void(const CallRecord&)> on_call;
};

// Owns the action's request streams, its calls in flight and the replies that it has not fetched. It does no
// work and makes no system call until the first adopt().
class ToolAccess {
 public:
  ToolAccess(IoContext& io, ToolAccessOptions options);
  ToolAccess(const ToolAccess&) = delete;
  ToolAccess& operator=(const ToolAccess&) = delete;
  ~ToolAccess();  // like finish(), but makes no callback

  // Serves the stream of a vmm::BrokerStream.
  void adopt(Fd socket);
  // Call when the guest has ended, before the action's last record: closes the streams, cancels the calls in
  // flight and reports each to on_call. No callback follows.
  void finish();

  // In order of seq once finish() has run.
  const std::vector<CallRecord>& calls() const;
  // The last call whose result, or whose own error text, was sent to the guest.
  const std::optional<CallReference>& last_delivered() const;
  // The MIME bundles that the guest has displayed, in order, each a JSON object.
  std::vector<std::string> take_results();
  // True if the screen stopped the code. Only the report that precedes the code can make it so.
  bool blocked() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace cordon::broker
