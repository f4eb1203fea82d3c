// One tool call, from its arguments through the policy and the approver to the tool's reply.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "userspace/broker/arguments.hpp"
#include "userspace/broker/tool_access.hpp"

namespace cordon::broker {

// The first byte of a reply to the guest.
enum class ReplyKind : char { kValue = 'V', kError = 'E', kDenied = 'D', kPending = 'P' };

struct CallReply {
  ReplyKind kind = ReplyKind::kError;
  std::string text;
  bool from_tool = false;  // the tool chose the text, so it may carry an injection
};

// What a model is told with each refusal.
inline constexpr std::string_view kNoRetry = "Retrying will not help.";

Violation tool_violation(const CallRecord& call, std::string rule, std::string reason, bool trial = false);

// Owns the call's record, and the step that it waits for.
class Call : public std::enable_shared_from_this<Call> {
 public:
  using Ended = std::function<void(CallRecord, CallReply)>;

  // `record` has seq, tool, line, after_call and arguments_bytes. `options` must live until the call ends.
  Call(IoContext& io, const ToolAccessOptions& options, CallRecord record, Ended ended);

  // `ended` runs once, perhaps before these return.
  void start(std::string arguments, bool whole);
  void reject(const std::string& problem);
  void cancel();

 private:
  const Tool* find_tool() const;
  void authorise(CheckedArguments arguments);
  void ask(ToolCall request);
  void dispatch(const ToolCall& request);
  void report(const std::string& rule, std::string reason, bool trial);
  void refuse(const std::string& reason);
  void end(const char* status, CallReply reply);

  const ToolAccessOptions& options_;
  CallRecord record_;
  Ended ended_;
  bool whole_ = false;
  Cancel abandon_;  // of the step in progress
  Alarm deadline_;
  Clock::time_point began_ = Clock::now();
};

}  // namespace cordon::broker
