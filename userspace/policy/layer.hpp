// One policy or ceiling file, checked and otherwise as written.
#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "userspace/common/units.hpp"
#include "userspace/policy/glob.hpp"
#include "userspace/policy/label_format.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::policy {

inline constexpr std::size_t kMaxFileSize = 1 << 20;
inline constexpr std::size_t kMostIncludedFiles = 64;  // in one policy, with its ceilings
inline constexpr std::size_t kDeepestInclude = 8;

// Rules that no file holds.
inline constexpr const char* kGranted = "granted";      // the tables do not say which grant it was
inline constexpr const char* kProtected = "protected";  // the log, templates, secrets and policies
inline constexpr const char* kSafeguard = "safeguard";  // CORDON_RULE_SAFEGUARD
inline constexpr const char* kUnresolved = "unresolved-path";

struct MountRule {
  std::string host;
  std::string guest;  // a ceiling may leave it out
  bool writable = false;
  std::optional<Glob> personal_host;  // if `host` is written with ~ or ${user}

  // Whether `mount` lies within this bound of a ceiling.
  bool covers(const MountRule& mount) const;
  std::string text() const;
};

struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = 65535;
};

struct NetworkRule {
  std::optional<Cidr> cidr;  // it has either this or `host`
  std::optional<HostPattern> host;
  std::vector<PortRange> ports;
  LocatedList<std::string> methods;
  LocatedList<Glob> paths;
  std::optional<Secret> secret;

  bool has_port(std::uint16_t port) const;
  bool fits(std::string_view method, std::string_view path) const;
  std::string text() const;
};

struct LimitKey {
  std::string_view name;
  Unit unit;
  std::uint64_t least;
  std::uint64_t most;
};

// In the order of the fields of Limits.
inline constexpr std::array<LimitKey, 11> kLimitKeys = {{
    {"timeout", Unit::kMilliseconds, 1, 30 * 86'400'000ULL},
    {"memory", Unit::kBytes, 1 << 20, 1ULL << 40},
    {"processes", Unit::kCount, 1, 65'536},
    {"disk", Unit::kBytes, 0, 1ULL << 50},
    {"output", Unit::kBytes, 0, 1ULL << 40},
    {"tool_calls", Unit::kCount, 0, 1'000'000'000},
    {"tool_call_size", Unit::kBytes, 1, 1 << 30},
    {"tool_call_timeout", Unit::kMilliseconds, 1, 30 * 86'400'000ULL},
    {"cpus", Unit::kThousandths, 10, Limits::kAllCpus},
    {"session_idle", Unit::kMilliseconds, 0, 30 * 86'400'000ULL},
    {"session_lifetime", Unit::kMilliseconds, 1, 30 * 86'400'000ULL},
}};
using LimitValues = std::array<std::uint64_t, kLimitKeys.size()>;
LimitValues limit_values(const Limits& limits);

inline constexpr std::array<std::string_view, 3> kScreenModes = {"off", "warn", "block"};

// A trial is a ceiling with `report_only = true`.
enum class Role { kCeiling, kTrial, kPolicy, kRuntime };
std::string_view role_name(Role role);

// When one entry that allows something ends.
struct Expiry {
  Time time;
  SourcePosition at;
};

// In a ceiling, a list that is left out sets no bound and an empty one allows nothing.
struct Layer {
  Role role = Role::kPolicy;
  std::string name;      // as rules cite it
  std::string path;      // as given; empty if it came from memory
  std::string text;      // with no byte-order mark or carriage return
  std::string top_file;  // `path`, or for an included file the one that was given

  LocatedList<std::string> includes;
  LocatedList<Glob> read, write, deny, deny_write, absent;
  LocatedList<MountRule> mounts;
  LocatedList<Glob> exec_allow, exec_deny;
  LocatedList<NetworkRule> network_allow, network_deny;
  LocatedList<Wildcard> tools_allow, tools_ask, tools_deny;
  LocatedList<LabelRule> labels;
  LocatedList<Restriction> restrictions;
  std::array<std::optional<Located<std::uint64_t>>, kLimitKeys.size()> limits;
  std::optional<Located<std::string>> interpreter;
  LocatedList<std::string> preload;
  std::optional<Located<Screen::Mode>> screen_mode;
  LocatedList<std::string> screen_imports, screen_builtins, screen_methods;
  LocatedList<std::string> required_enforcers;
  Recording recording;

  std::vector<Located<RuleNote>> notes;
  std::map<SourcePosition, std::size_t> noted;  // each entry that has one of `notes`, which several may share
  std::set<std::uint32_t> crowded_lines;  // each has several rules, so a line alone would not find a note
  bool is_personal = false;               // it has ~ or ${user}

  // A Policy's layers are those in force for one caller at one time. These three say what that changed.
  std::shared_ptr<const Layer> written;               // null if it is this one
  std::shared_ptr<const Layer> expired;               // only the entries that were taken out; may be null
  std::map<SourcePosition, std::string> own_folders;  // what ~ or ${user} came to, in a rule that allows

  bool bounds() const { return role == Role::kCeiling || role == Role::kTrial; }
  const Layer& as_written() const { return written ? *written : *this; }
  // As a verdict cites it: by its id, or else by its place.
  std::string rule(SourcePosition at) const;
  // The same for a whole list, as a bound. A list of [[tables]] starts where its first entry does.
  template <typename Rule>
  std::string rule(const LocatedList<Rule>& list) const {
    return place(list.at);
  }
  std::string place(SourcePosition at) const { return at.line ? name + ":" + std::to_string(at.line) : name; }
  const RuleNote* note(SourcePosition at) const;
  std::vector<Expiry> expiries() const;
  // Keeps `note` for the entries at `places`. `table` is where it is written.
  void add_note(RuleNote note, SourcePosition table, const std::vector<SourcePosition>& places);
  Diagnostic diagnostic(SourcePosition at, std::string message, std::string suggestion = {}) const;
};

// Calls `visit` with each list whose entries allow something, and so can expire.
template <typename Visit>
void for_each_allowing_list(const Layer& layer, Visit visit) {
  for (const auto* list : {&layer.read, &layer.write, &layer.exec_allow}) visit(*list);
  for (const auto* list : {&layer.tools_allow, &layer.tools_ask}) visit(*list);
  visit(layer.mounts);
  visit(layer.network_allow);
}

// Fills in `layer` from its text, and returns every error in it.
std::vector<Diagnostic> parse_layer(Layer& layer);

// The grants of policies/runtime.toml.
const Layer& runtime_layer();

// Throws Error.
Wildcard tool_pattern(std::string_view text);

bool same_header(std::string_view left, std::string_view right);

// Reads at most kMaxFileSize bytes, and gives the status of the very file that it read. Throws Error.
std::string read_small_file(const std::string& path, struct stat* status = nullptr);

}  // namespace cordon::policy
