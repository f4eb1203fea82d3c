#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cordon {

// A tool call, by its place in the action.
struct CallReference {
  std::uint64_t seq = 0;
  std::string tool;
  bool operator==(const CallReference&) const = default;
};

// A label, and what gave it.
struct HeldLabel {
  std::string name;
  std::string
      kind;  // file, exec, network, tool, request or unknown; empty in a request that is the first to give it
  std::string target;  // valid UTF-8
  std::string tool_call_id;
  std::string action_id;
};

// One refused operation, or `count` identical ones.
struct Violation {
  std::string kind;       // file, network, exec, tool or screen
  std::string operation;  // read, connect, call, ...
  std::string target;     // any bytes
  std::string rule;       // "file:line" or "default-deny"
  std::string enforcer;   // bpf-lsm, vmm or broker
  std::uint64_t count = 1;
  std::optional<std::uint32_t> line;
  std::optional<CallReference> after_call;
  std::string reason;      // why, where the rule alone does not say
  bool trial = false;      // allowed, but a report-only ceiling would have refused it
  std::string new_target;  // the other end of a rename or link, of which `target` is the old name
  std::string error;       // how an allowed operation failed, such as ENOENT; empty if it did not
  // Only in the result of a later action of the session: whose violation it is.
  std::string action_id;
  std::string tool_call_id;
  std::vector<HeldLabel> labels;        // that made the rule bind, if it is a restriction
  std::string rule_reason, rule_owner;  // as the policy gives them
};

}  // namespace cordon
