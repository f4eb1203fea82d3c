// What the broker needs from whoever supplies tools and approvals. Everything runs on the controller's
// thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace cordon::broker {

struct Tool {
  std::string name;
  std::string description;
  std::string input_schema;   // JSON text; empty accepts any arguments
  std::string output_schema;  // JSON text, shown by list_tools; may be empty
};

struct ToolCall {
  std::uint64_t seq = 0;
  std::string tool;
  std::string arguments;   // a JSON object on one line, checked against the tool's schema
  std::uint32_t line = 0;  // as the guest reports it; 0 if unknown
  std::string reason;      // why it needs approval, where the rule alone does not say
  bool whole = false;      // the program wants all of an MCP result, and not just its value
};

struct ToolReply {
  bool ok = false;
  std::string text;  // the value as JSON text if ok; otherwise a message for the program
};

// Abandons a request whose callback has not run; the callback then never runs. May be empty.
using Cancel = std::function<void()>;

// Offers tools to actions, and runs their calls.
class ToolSource {
 public:
  using Done = std::function<void(ToolReply)>;
  virtual ~ToolSource() = default;
  // May change between turns of the event loop.
  virtual const std::vector<Tool>& tools() const = 0;
  // For a name that is not among them: why its server is unavailable, if it is.
  virtual std::string outage_of(const std::string& /*tool*/) const { return ""; }
  // `done` runs at most once, and may run before this returns.
  virtual Cancel call(const ToolCall& call, Done done) = 0;
};

// Answers for the calls that the policy marks `ask`.
class Approver {
 public:
  using Done = std::function<void(bool approved)>;
  virtual ~Approver() = default;
  // `rule` is the ask rule's "file:line". `done` runs at most once, and may run before this returns.
  virtual Cancel ask(const ToolCall& call, const std::string& rule, Done done) = 0;
};

}  // namespace cordon::broker
