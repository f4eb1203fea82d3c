// Policy files and ceilings, merged. A Policy never changes, so any thread may use it.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "userspace/common/diagnostic.hpp"
#include "userspace/policy/account.hpp"
#include "userspace/policy/address.hpp"
#include "userspace/policy/rule_note.hpp"

namespace cordon::policy {

inline constexpr std::string_view kDefaultDeny = "default-deny";

// The files that a policy is loaded from.
struct Sources {
  std::vector<std::string> policies;
  std::vector<std::string> ceilings;
  // Every file here is a ceiling too. Empty for a review of files, which runs nothing.
  std::string system_ceilings = "/etc/cordon/ceiling.d";
};

// For whom and when a policy's files are read.
struct Occasion {
  uid_t uid = ::geteuid();
  std::optional<Account> account;  // looked up by `uid` if it is left out, and a rule needs it
  Time time = now();
};

// what() holds every diagnostic, one a line.
class InvalidPolicy : public Error {
 public:
  explicit InvalidPolicy(std::vector<Diagnostic> diagnostics);
  const std::vector<Diagnostic>& diagnostics() const { return diagnostics_; }

 private:
  std::vector<Diagnostic> diagnostics_;
};

struct Limits {
  std::chrono::milliseconds timeout{300'000};
  std::uint64_t memory = 1 << 30;
  std::uint64_t processes = 128;
  std::uint64_t disk = 1 << 30;
  std::uint64_t output = 8 << 20;
  std::uint64_t tool_calls = 1000;
  std::uint64_t tool_call_size = 64 << 20;  // of one call's arguments, and of its result
  std::chrono::milliseconds tool_call_timeout{120'000};
  std::uint64_t milli_cpus = kAllCpus;
  std::chrono::milliseconds session_idle = std::chrono::minutes(30);  // 0 forbids sessions
  std::chrono::milliseconds session_lifetime = std::chrono::hours(8);

  static constexpr std::uint64_t kAllCpus = 4'096'000;
  // 0 if there is no cap.
  std::uint32_t cpu_cap() const { return milli_cpus < kAllCpus ? milli_cpus : 0; }
};

struct Python {
  std::string interpreter = "/usr/bin/python3";
  std::vector<std::string> preload;  // sorted
};

// The screen looks for `names` and, if `defaults`, for its built-in list too.
struct ScreenList {
  bool defaults = true;
  std::vector<std::string> names;
};

struct Screen {
  enum class Mode { kOff, kWarn, kBlock };
  Mode mode = Mode::kOff;
  std::string rule;  // where the mode was set
  ScreenList imports;
  ScreenList builtins;
  ScreenList methods;
};

// What the audit log holds beyond its defaults.
struct Recording {
  bool allowed_access = false;
  bool tool_arguments = false;
};

// The broker sends the content of `file` as this header. No action can open the file.
struct Secret {
  std::string header;
  std::string file;
  bool operator==(const Secret&) const = default;
};

struct Decision {
  bool allowed = false;
  std::string rule{kDefaultDeny};  // "file:line", or a word for a rule that no file holds
  std::string trial_rule;          // if not empty: allowed, but this report-only rule would refuse
};

struct ToolDecision : Decision {
  bool ask = false;  // `allowed` is false until someone approves the call
};

struct HostDecision : Decision {
  bool inspect = false;          // each request must pass decide_request(), so the broker has to end TLS
  std::string blind_trial_rule;  // a report-only rule that bounds requests here, which nobody inspects
};

struct RequestDecision : Decision {
  std::vector<Secret> secrets;  // at most one for each header
};

struct RuleName {
  std::string name;
  bool trial = false;            // of a report-only ceiling
  bool withholds_label = false;  // it refuses what would give a label, as that would close something in use
};

struct Layer;
class LabelRules;

// A rule that has a note, and where it is.
struct NotedRule {
  const RuleNote* note;
  const Layer* layer;
  SourcePosition at;
};

// Owns the layers, and answers all that needs no look at the host: settings, tools, names and addresses.
class Policy {
 public:
  // Throws InvalidPolicy if the layers contradict each other.
  explicit Policy(std::vector<std::shared_ptr<const Layer>> layers, Occasion occasion = {});

  const Occasion& occasion() const { return occasion_; }
  // The same files on another occasion. Throws InvalidPolicy.
  std::shared_ptr<const Policy> on(Occasion occasion) const;
  // Whether it has ~ or ${user}, and so holds for one caller only.
  bool is_personal() const { return is_personal_; }
  // It holds only until then, when a grant or a ceiling's bound ends.
  std::optional<Time> next_expiry() const { return next_expiry_; }
  bool is_outdated() const { return next_expiry_ && *next_expiry_ <= now(); }
  // By the name that a verdict cites. Null if that rule has no note.
  const NotedRule* find_noted(const std::string& rule, bool trial = false) const;

  const Limits& limits() const { return limits_; }
  // For a caller that owns the policy, as with --timeout: `wanted`, cut down to the ceilings.
  std::chrono::milliseconds bounded_timeout(std::chrono::milliseconds wanted) const;
  const Python& python() const { return python_; }
  const Screen& screen() const { return screen_; }
  const Recording& recording() const { return recording_; }
  // Each is one of "kvm", "seccomp", "landlock" and "bpf-lsm".
  const std::vector<std::string>& required_enforcers() const { return required_enforcers_; }

  // Every layer's text, in an order of its own, then what the occasion made of them; and the hash of that.
  const std::string& canonical_text() const { return canonical_text_; }
  const std::string& sha256() const { return sha256_; }
  // The same on every occasion.
  const std::string& files_sha256() const { return files_sha256_; }

  // A tool needs an `allow` or `ask` rule if a policy has `tools.allow`, or the caller did not supply it.
  ToolDecision decide_tool(std::string_view name, bool supplied_by_caller = true) const;

  // Restrictions narrow the other decisions, by the labels that an action holds.
  const LabelRules& labels() const { return *labels_; }

  bool has_host_rules() const;
  // Whether the name may be looked up: it is allowed on some port.
  Decision decide_name(const HostName& host) const;
  HostDecision decide_host(const HostName& host, std::uint16_t port) const;
  // `path` is normalised and has no query. An empty one stands for an ambiguous path, and fits no `paths`
  // list.
  RequestDecision decide_request(const HostName& host, std::uint16_t port, std::string_view method,
                                 std::string_view path) const;
  // By the cidr rules alone.
  Decision decide_address(const Address& address, std::uint16_t port) const;
  // The [[network.deny]] rule that covers the peer, if any. It binds whatever name led there.
  std::optional<std::string> address_denial(const Address& address, std::uint16_t port) const;

  // What is granted, in a few lines for a model's tool description.
  std::string summary() const;

  const std::vector<std::shared_ptr<const Layer>>& layers() const { return layers_; }
  // Tables (bpf/matcher.h) that hold only the address ranges, and the names of the rules that they cite.
  const std::vector<unsigned>& range_words() const { return range_words_; }
  const std::vector<RuleName>& range_rules() const { return range_rules_; }

 private:
  void put_in_force();
  std::string occasion_text() const;

  std::vector<std::shared_ptr<const Layer>> layers_;
  Occasion occasion_;
  bool is_personal_ = false;
  std::optional<Time> next_expiry_;
  std::map<std::pair<std::string, bool>, NotedRule> noted_;  // by name, and whether it is on trial
  Limits limits_;
  Python python_;
  Screen screen_;
  Recording recording_;
  std::shared_ptr<const LabelRules> labels_;
  std::vector<std::string> required_enforcers_;
  std::string canonical_text_;
  std::string sha256_;
  std::string files_sha256_;
  std::vector<unsigned> range_words_;
  std::vector<RuleName> range_rules_;
};

// These throw InvalidPolicy.
std::shared_ptr<const Policy> load(const Sources& sources, Occasion occasion = {});
// From TOML in memory, named policy1.toml, ceiling1.toml and so on. It reads no system ceiling.
std::shared_ptr<const Policy> load_text(const std::vector<std::string>& policies,
                                        const std::vector<std::string>& ceilings = {},
                                        Occasion occasion = {});
// `base` under one more ceiling, as a request narrows its profile.
std::shared_ptr<const Policy> narrow(const Policy& base, std::string_view ceiling_toml,
                                     const std::string& name = "request");

// As far as their folder can be listed.
std::vector<std::string> system_ceiling_files();

// The files that these include, or try to, as far as they can be read.
std::vector<std::string> included_files(const Sources& sources);

}  // namespace cordon::policy
