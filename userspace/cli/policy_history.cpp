// The commands that hold a policy against the audit log: learn and replay.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "userspace/audit/history.hpp"
#include "userspace/audit/kept_code.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/cli/label_trail.hpp"
#include "userspace/cli/policy_reports.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/interpreter.hpp"
#include "userspace/policy/review/learn.hpp"
#include "userspace/policy/review/replay.hpp"

namespace cordon::cli {
namespace {

using policy::Kind;
using policy::LoggedOperation;
using policy::Question;
using policy::Verdict;

constexpr std::string_view kRequestRefused = " is not allowed";  // ends the broker's reason

// How often the log has one operation, and where it was last.
struct Occurrences {
  std::uint64_t count = 0;
  std::string last_action;
  std::string after_tool;
  std::string rule_reason;
};

// How many actions there were, and how many left no record of a kind of allowed operation.
struct Coverage {
  void hear(const std::string& type, const std::string& action, const std::string& recorded) {
    if (type == "action_start") {
      ++actions;
      if (recorded == "effects") ++without_reads;
      if (recorded.empty()) silent.insert(action);
    } else if (type == "access") {
      silent.erase(action);
    }
  }

  std::uint64_t actions = 0;
  std::uint64_t without_reads = 0;
  // Release 0.1 recorded all allowed operations or none, and did not say which.
  std::set<std::string> silent;
};

// What Cordon itself said of a refusal, without the words of the rule's author.
std::string logged_objection(const Json& record) {
  const std::string& reason = text_member(record, "reason");
  const std::string& authors = text_member(record, "rule_reason");
  if (reason == authors) return "";
  if (reason.starts_with(authors + "; ")) return reason.substr(authors.size() + 2);
  return reason.ends_with("; " + authors) ? reason.substr(0, reason.size() - authors.size() - 2) : reason;
}

std::optional<Question> network_question(const Json& record, const std::string& target) {
  const std::string& operation = text_member(record, "operation");
  if (target.starts_with('/') || target.starts_with('@')) return std::nullopt;  // a Unix socket
  if (operation == "connect" || operation == "send") return Question{Kind::kConnect, target};
  if (operation == "resolve") return Question{Kind::kConnect, target + ":443"};
  if (operation != "request") return std::nullopt;
  std::string request = text_member(record, "method") + " " + text_member(record, "path");
  if (const std::string reason = logged_objection(record); reason.ends_with(kRequestRefused)) {
    request = reason.substr(0, reason.size() - kRequestRefused.size());
  }
  const std::size_t path = request.find(" /");
  if (path == request.npos) return std::nullopt;
  return Question{Kind::kRequest, request.insert(path + 1, "https://" + target)};
}

// Empty for what no rule decides, such as listening.
std::optional<Question> logged_question(const Json& record) {
  const std::string& type = text_member(record, "type");
  const std::string& kind = text_member(record, "kind");
  const std::string& rule = text_member(record, "rule");
  const std::string target = record.contains("target_base64")
                                 ? base64_decode(text_member(record, "target_base64"))
                                 : text_member(record, "target");
  if (type == "violation" && (rule == policy::kGranted || rule == policy::kUnresolved)) return std::nullopt;
  if (type == "tool_call" && text_member(record, "status") != "denied")
    return Question{Kind::kTool, text_member(record, "tool")};
  if (kind == "tool") return Question{Kind::kTool, target};
  if (type == "egress" || kind == "network") return network_question(record, target);
  if (!target.starts_with('/')) return std::nullopt;
  if (kind == "exec") return Question{Kind::kExec, target};
  if (kind != "file") return std::nullopt;
  const std::string& operation = text_member(record, "operation");
  const bool reads =
      operation == "read" || operation == "list" || operation == "stat" || operation == "getxattr";
  return Question{reads ? Kind::kRead : Kind::kWrite, target};
}

// The folders that the request brought, which are granted under any policy.
policy::Grants logged_grants(const Json& start) {
  policy::Grants grants{.input = text_member(start, "input"), .output = text_member(start, "output")};
  grants.workspace = text_member(start, "workspace");
  if (const std::string& name = text_member(start, "program"); !name.empty()) {
    grants.program = name.starts_with('/') ? name : policy::find_program(name);
  }
  if (const std::string& folder = text_member(start, "working_directory"); !folder.empty())
    grants.readable = {folder};
  return grants;
}

std::map<LoggedOperation, Occurrences> read_operations(const PolicyOptions& options, const PolicyView& view,
                                                       const std::vector<std::string>& types,
                                                       LabelTrail* trail = nullptr,
                                                       Coverage* coverage = nullptr) {
  std::map<LoggedOperation, Occurrences> operations;
  std::map<std::string, policy::Grants> running;
  const std::string path = !options.audit_log.empty() ? options.audit_log
                           : view.audit_log.empty()   ? audit::default_log_path()
                                                      : view.audit_log;
  // An action that began earlier still brings its folders and labels.
  const std::string since = options.since ? format_time(*options.since) : "";
  audit::Omissions paths;
  const auto add = [&](const Json& record) {
    const std::string& action = text_member(record, "action_id");
    const std::string& type = text_member(record, "type");
    if (!options.action_id.empty() && action != options.action_id) return;
    if (!options.tool_call_id.empty() && text_member(record, "tool_call_id") != options.tool_call_id) return;
    if (type == "action_start") running[action] = logged_grants(record);
    if (type == "action_end") running.erase(action);
    paths.add(text_member(record, "code_error"));
    if (trail) trail->hear(record);
    if (text_member(record, "time") < since) return;
    if (coverage) coverage->hear(type, action, text_member(record, "recorded"));
    const auto question = logged_question(record);
    if (!question) return;
    LoggedOperation operation{
        .question = *question, .name = text_member(record, "operation"), .verdict = Verdict::kAllow};
    if (const auto uid = record.find("uid");
        trail && view.policy->is_personal() && uid != record.end() && uid->is_number_unsigned())
      operation.uid = *uid;
    if (const auto start = running.find(action); start != running.end()) operation.grants = start->second;
    if (type == "violation" && !record.value("trial", false)) {
      operation.verdict = Verdict::kDeny;
      operation.rule = text_member(record, "rule");
      const std::string reason = logged_objection(record);
      // For a tool, default-deny has a reason only if the caller supplied none of that name.
      const bool objects = question->kind == Kind::kTool ? operation.rule == policy::kDefaultDeny
                                                         : !reason.ends_with(kRequestRefused);
      if (objects) operation.objection = reason;
    }
    if (trail) trail->follow(record, operation);
    Occurrences& seen = operations[operation];
    seen.count += record.value("count", 1U);
    seen.last_action = action;
    seen.rule_reason = text_member(record, "rule_reason");
    if (const auto call = record.find("after_call"); call != record.end())
      seen.after_tool = text_member(*call, "tool");
    // A move or link needs the right to write at its other end too.
    if (const std::string& other = text_member(record, "new_target"); !other.empty()) {
      operation.question.target = unescape_name(other);
      Occurrences& at_other_end = operations[operation];
      at_other_end = {at_other_end.count + record.value("count", 1U), action};
    }
  };
  const std::size_t damaged = audit::for_each_record(path, types, add, {.profile = options.profile});
  if (paths.count > 0)
    fmt::print(stderr, "cordon: skipped {} cannot be read: {}\n",
               counted(paths.count, "request whose path", "requests whose paths"),
               printable(paths.first_error));
  if (damaged)
    fmt::print(stderr, "cordon: skipped {}; see `cordon audit verify`\n",
               counted(damaged, "line that is not a record", "lines that are not records"));
  return operations;
}

std::string_view verdict_text(std::optional<Verdict> verdict) {
  return verdict ? policy::kVerdictNames[static_cast<int>(*verdict)] : "unknown";
}

// Operations by their question, their verdicts then and now, and the rule for the last verdict that is known.
struct ReplayList {
  void add(const LoggedOperation& operation, std::optional<Verdict> now, const std::string& rule,
           const Occurrences& seen) {
    Occurrences& entry = entries[{operation.question, operation.verdict, now, rule}];
    entry = {entry.count + seen.count, std::max(entry.last_action, seen.last_action)};
    total += seen.count;
  }

  Json json() const {
    Json list = Json::array();
    for (const auto& [key, seen] : entries) {
      const auto& [question, was, now, rule] = key;
      list.push_back({{"kind", question.kind_name()},
                      {"target", question.target},
                      {"before", verdict_text(was)},
                      {"after", verdict_text(now)},
                      {"rule", rule},
                      {"count", seen.count},
                      {"last_action_id", seen.last_action}});
    }
    return list;
  }

  void print() const {
    for (const auto& [key, seen] : entries) {
      const auto& [question, was, now, rule] = key;
      fmt::print("{}\n", printable(fmt::format("{} -> {}: {} ({}; {}x, last in action {})", verdict_text(was),
                                               verdict_text(now), question.text(), rule, seen.count,
                                               seen.last_action)));
    }
  }

  std::map<std::tuple<Question, Verdict, std::optional<Verdict>, std::string>, Occurrences> entries;
  std::uint64_t total = 0;
};

}  // namespace

int learn_policy(const PolicyOptions& options) {
  const PolicyView view = view_policy(options, true);
  const policy::Explainer current(view.policy);
  std::set<Question> refused;
  std::set<std::string> examined;
  std::set<std::string> notes;
  for (const auto& [operation, seen] : read_operations(options, view, {"violation"})) {
    const Question& question = operation.question;
    if (operation.verdict != Verdict::kDeny) continue;
    // Without the policy that was in force, the log is all there is to say that a rule forbade it.
    if (operation.rule != policy::kDefaultDeny) {
      notes.insert(printable("Not granted: " + question.text() + ": " + operation.rule + " forbade it"));
    } else if (!operation.objection.empty()) {
      notes.insert(printable("Not granted: " + question.text() + ": " + operation.objection));
    } else if (!seen.rule_reason.empty()) {
      notes.insert(printable("Not granted: " + question.text() + ": " + seen.rule_reason));
    } else if (operation.name == "stat") {
      examined.insert(question.target);
    } else {
      refused.insert(question);
    }
    if (!seen.after_tool.empty()) {
      notes.insert(printable("Check " + question.text() + ": it came after a result from the tool " +
                             seen.after_tool));
    }
  }
  // A folder on the way to a grant may be examined without a rule of its own.
  for (auto path = examined.rbegin(); path != examined.rend(); ++path) {
    const auto leads_on = [&](Kind kind) {
      const auto next = refused.lower_bound({kind, *path + "/"});
      return next != refused.end() && next->kind == kind && is_within(next->target, *path);
    };
    if (std::ranges::none_of(std::array{Kind::kRead, Kind::kWrite, Kind::kExec}, leads_on) &&
        !current.leads_to_grant(*path)) {
      refused.insert({Kind::kRead, *path});
    }
  }
  const policy::LearnedPolicy learned = learn(current, {refused.begin(), refused.end()});
  for (const std::string& skipped : learned.skipped) notes.insert("Not granted: " + skipped);
  if (options.wants_json()) {
    fmt::print("{}\n", dump_json({{"policy", learned.toml}, {"notes", notes}}));
    return 0;
  }
  fmt::print("# Learned from refusals. Review each grant: the log holds an attacker's attempts too.\n");
  for (const std::string& note : notes) fmt::print("# {}\n", note);
  fmt::print("{}", learned.toml);
  return 0;
}

int replay_policy(const PolicyOptions& options) {
  const PolicyView view =
      view_policy(options, !options.sources.policies.empty() || !options.sources.ceilings.empty());
  policy::Replayer replayer(view.policy);
  LabelTrail trail(replayer);
  ReplayList changes;
  ReplayList undecided;
  std::uint64_t total = 0;
  std::uint64_t malformed = 0;
  Coverage coverage;
  for (const auto& [operation, seen] :
       read_operations(options, view,
                       {"action_start", "action_end", "violation", "access", "egress", "tool_call", "label"},
                       &trail, &coverage)) {
    std::optional<policy::Explanation> now;
    try {
      now = replayer.decide(operation);
    } catch (const Error&) {
      // Any path can be judged, so there the policy is at fault.
      if (operation.question.is_about_a_path()) throw;
      malformed += seen.count;
      continue;
    }
    total += seen.count;
    // A call that needs approval may have been given it or not.
    const bool may_be_unapproved =
        now && now->verdict == Verdict::kAsk && operation.verdict == Verdict::kDeny;
    if (!now)
      undecided.add(operation, std::nullopt, operation.rule.empty() ? "its arguments" : operation.rule, seen);
    if (now && now->verdict != operation.verdict && !may_be_unapproved)
      changes.add(operation, now->verdict, now->rule, seen);
  }
  const std::uint64_t without_effects = coverage.silent.size();
  const std::uint64_t without_reads = coverage.without_reads + without_effects;
  if (options.wants_json()) {
    fmt::print("{}\n", dump_json({{"operations", total},
                                  {"changed", changes.total},
                                  {"malformed", malformed},
                                  {"actions", coverage.actions},
                                  {"unrecorded", {{"reads", without_reads}, {"effects", without_effects}}},
                                  {"changes", changes.json()},
                                  {"undecided", undecided.json()}}));
    return 0;
  }
  changes.print();
  undecided.print();
  fmt::print("{} of {} would be decided differently\n", changes.total, counted(total, "logged operation"));
  if (undecided.total)
    fmt::print("{} on more than the log holds, and may stand\n",
               counted(undecided.total, "refusal depends", "refusals depend"));
  if (malformed)
    fmt::print("{} not judged\n", counted(malformed, "more has a malformed target and was",
                                          "more have a malformed target and were"));
  if (without_reads)
    fmt::print("What {} of {} read is not in the log; `[audit] allowed_access = true` records it\n",
               without_reads, counted(coverage.actions, "action"));
  if (without_effects) fmt::print("Nor is what {} of them started, changed or reached\n", without_effects);
  return 0;
}

}  // namespace cordon::cli
