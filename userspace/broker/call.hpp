// One tool call, from its arguments through the policy and the approver to the tool's reply.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
// Boost 1.74 needs <utility> first.
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>

#include "userspace/broker/arguments.hpp"
#include "userspace/broker/session.hpp"

namespace cordon::broker {

// The first byte of a reply to the guest.
enum class ReplyKind : char { kValue = 'V', kError = 'E', kDenied = 'D', kPending = 'P' };

struct CallOutcome {
  ReplyKind kind = ReplyKind::kError;
  std::string text;
  bool from_tool = false;  // the tool chose the text, so it may carry an injection
};

// What a model is told with each refusal.
inline constexpr std::string_view kNoRetry = "Retrying will not help.";

Violation tool_violation(const CallRecord& call, std::string rule, std::string reason, bool trial = false);

class Call : public std::enable_shared_from_this<Call> {
 public:
  using Ended = std::function<void(CallRecord, CallOutcome)>;

  // `record` has seq, tool, line, after_call and arguments_bytes. `options` must live until the call ends.
  Call(boost::asio::io_context& io, const SessionOptions& options, CallRecord record, Ended ended);

  // `ended` runs once, perhaps before these return.
  void start(std::string arguments);
  void reject(const std::string& problem);
  void cancel();

 private:
  struct ReturnPath;

  const Tool* find_tool() const;
  void authorise(CheckedArguments arguments);
  void ask(ToolCall request);
  void dispatch(const ToolCall& request);
  void report(const std::string& rule, std::string reason, bool trial);
  void refuse(const std::string& reason);
  void end(const char* status, CallOutcome outcome);

  boost::asio::io_context& io_;
  const SessionOptions& options_;
  CallRecord record_;
  Ended ended_;
  Cancel abandon_;  // of the step in progress
  boost::asio::steady_timer deadline_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

}  // namespace cordon::broker
