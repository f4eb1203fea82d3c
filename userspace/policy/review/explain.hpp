// Answers "may an action do this?" from the same tables that enforce the answer.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <unordered_map>

#include "userspace/policy/tables.hpp"
#include "vmm/view/file_view.hpp"

namespace cordon::policy {

// The first three are those of Access.
enum class Kind { kRead, kWrite, kExec, kConnect, kRequest, kTool };
inline constexpr std::array<std::string_view, 6> kKindNames = {"read",    "write",   "exec",
                                                               "connect", "request", "tool"};

// From least access to most.
enum class Verdict { kDeny, kAsk, kAllow };
inline constexpr std::array<std::string_view, 3> kVerdictNames = {"deny", "ask", "allow"};

// One thing that an action might try.
struct Question {
  Kind kind = Kind::kRead;
  std::string target;  // a path, "host:port", "METHOD https://host/path" or a tool's name

  bool is_about_a_path() const { return kind <= Kind::kExec; }
  std::string_view kind_name() const { return kKindNames[static_cast<int>(kind)]; }
  std::string text() const { return std::string(kind_name()) + " " + target; }
  auto operator<=>(const Question&) const = default;
};

// The answer to a Question.
struct Explanation {
  Verdict verdict = Verdict::kDeny;
  std::string rule{kDefaultDeny};
  std::string trial_rule;
  std::string resolved;  // the path that was judged
  std::string note;
  bool is_private = false;

  std::string_view verdict_name() const { return kVerdictNames[static_cast<int>(verdict)]; }
};

// An address or a name, and a port.
struct Peer {
  std::optional<Address> address;
  std::optional<HostName> host;
  std::uint16_t port = 0;

  // Throws Error.
  static Peer parse(std::string_view text, std::uint16_t default_port = 0);
  std::string text() const;
};

// Throws Error for a path that starts with ~ or $, which would otherwise pass for a relative one.
void reject_shell_syntax(std::string_view path);
// Whether it has the likes of $USER or ${x}. File names such as $id.tsx and Outer$Inner.class do not count.
bool holds_variable(std::string_view path);

Explanation explain_decision(const Decision& decision);
Explanation explain_decision(const ToolDecision& decision);

// Owns one compiled policy, and the rules behind it, so that a verdict can name the grant that allowed it.
class Explainer {
 public:
  // Throws Error.
  explicit Explainer(const std::shared_ptr<const Policy>& policy, const Grants& grants = {},
                     Purpose purpose = Purpose::kInspect);
  Explainer(const std::shared_ptr<const Policy>& policy, PathRules rules);

  // A path is read as an action would name it. Throws Error if the target is malformed.
  Explanation explain(const Question& question) const;
  // For a path that is already resolved.
  Explanation explain_resolved(const std::string& path, Access access, bool is_private = false) const;
  // Whether a folder at this resolved path may be examined, because a grant lies beneath it.
  bool leads_to_grant(const std::string& path) const { return has_right(path, CORDON_LEADS_TO_GRANT); }
  // That, or the name is granted, or it is in a folder that may be listed.
  bool may_stat(const std::string& path) const;
  bool is_top_of_writable_tree(const std::string& path) const { return has_right(path, CORDON_NO_LINK); }

  // "policy", "ceiling", "runtime" and so on.
  std::string layer_of(const std::string& rule) const;
  const Policy& policy() const { return *compiled_.policy; }
  const Compiled& compiled() const { return compiled_; }
  const PathRules& rules() const { return rules_; }

 private:
  Explanation explain_path(const std::string& path, Access access) const;
  Explanation explain_program(const std::string& name) const;
  Explanation explain_request(std::string_view request) const;
  bool has_right(const std::string& path, cordon_right right) const;
  std::string granting_rule(const std::string& path, Access access, bool is_private) const;
  bool seems_missing(const vmm::Place& place) const;
  Explanation explain_place(const vmm::Place& place, Access access) const;
  Explanation refusal(const cordon_verdict& verdict, std::string path, std::string note) const;
  vmm::FileView view() const;

  PathRules rules_;
  Compiled compiled_;
  bool assumes_paths_exist_ = false;
  std::unordered_multimap<std::string, std::size_t> host_grants_;  // in rules_.host, by prefix
};

}  // namespace cordon::policy
