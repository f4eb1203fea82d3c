// The commands that hold a policy against the audit log: learn and replay.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "userspace/audit/history.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/cli/policy_reports.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/interpreter.hpp"
#include "userspace/policy/review/learn.hpp"

namespace cordon::cli {
namespace {

using policy::Kind;
using policy::Question;
using policy::Verdict;

// One thing that actions tried, and how it was decided then.
struct LoggedOperation {
  policy::Grants grants;
  Question question;
  Verdict verdict = Verdict::kDeny;
  std::string rule;
  bool only_examines = false;
  auto operator<=>(const LoggedOperation&) const = default;
};

struct Tally {
  std::uint64_t count = 0;
  std::string last_action;
  std::string after_tool;
};

std::string logged_text(const Json& record, const char* key) {
  const auto found = record.find(key);
  return found != record.end() && found->is_string() ? found->get<std::string>() : "";
}

std::optional<Question> network_question(const Json& record, const std::string& target) {
  const std::string operation = logged_text(record, "operation");
  if (operation == "connect" || operation == "send") return Question{Kind::kConnect, target};
  if (operation == "resolve") return Question{Kind::kConnect, target + ":443"};
  if (operation != "request") return std::nullopt;
  std::string request = logged_text(record, "method") + " " + logged_text(record, "path");
  if (const std::string reason = logged_text(record, "reason"); reason.ends_with(" is not allowed")) {
    request = reason.substr(0, reason.rfind(" is not allowed"));
  }
  const std::size_t path = request.find(" /");
  if (path == request.npos) return std::nullopt;
  return Question{Kind::kRequest, request.insert(path + 1, "https://" + target)};
}

// Empty for what no rule decides, such as listening or moving a folder across a deny rule.
std::optional<Question> logged_question(const Json& record) {
  const std::string type = logged_text(record, "type");
  const std::string kind = logged_text(record, "kind");
  const std::string rule = logged_text(record, "rule");
  const std::string target = record.contains("target_base64")
                                 ? base64_decode(logged_text(record, "target_base64"))
                                 : logged_text(record, "target");
  if (type == "violation" && (rule == "granted" || rule == "unresolved-path")) return std::nullopt;
  if (type == "tool_call" && logged_text(record, "status") != "denied")
    return Question{Kind::kTool, logged_text(record, "tool")};
  if (kind == "tool") return Question{Kind::kTool, target};
  if (type == "egress" || kind == "network") return network_question(record, target);
  if (!target.starts_with('/')) return std::nullopt;
  if (kind == "exec") return Question{Kind::kExec, target};
  if (kind != "file") return std::nullopt;
  const std::string operation = logged_text(record, "operation");
  const bool reads =
      operation == "read" || operation == "list" || operation == "stat" || operation == "getxattr";
  return Question{reads ? Kind::kRead : Kind::kWrite, target};
}

// The folders that the request brought, which are granted under any policy.
policy::Grants logged_grants(const Json& start) {
  policy::Grants grants{.input = logged_text(start, "input"), .output = logged_text(start, "output")};
  if (const auto argv = start.find("argv");
      logged_text(start, "language") == "program" && argv != start.end()) {
    const std::string name = argv->at(0);
    grants.program = name.starts_with('/') ? name : policy::find_program(name);
  }
  if (const std::string folder = logged_text(start, "working_directory"); !folder.empty())
    grants.readable = {folder};
  return grants;
}

std::map<LoggedOperation, Tally> read_operations(const PolicyOptions& options,
                                                 std::vector<std::string> types) {
  std::map<LoggedOperation, Tally> operations;
  std::map<std::string, policy::Grants> running;
  types.insert(types.end(), {"action_start", "action_end"});
  const std::string path = options.audit_log.empty() ? audit::default_log_path() : options.audit_log;
  const std::size_t damaged = audit::for_each_record(path, types, [&](const Json& record) {
    const std::string action = logged_text(record, "action_id");
    const std::string type = logged_text(record, "type");
    if (!options.action_id.empty() && action != options.action_id) return;
    if (!options.tool_call_id.empty() && logged_text(record, "tool_call_id") != options.tool_call_id) return;
    if (type == "action_start") running[action] = logged_grants(record);
    if (type == "action_end") running.erase(action);
    const auto question = logged_question(record);
    if (!question) return;
    const bool refused = type == "violation" && !record.value("trial", false);
    Tally& tally =
        operations[{running[action], *question, refused ? Verdict::kDeny : Verdict::kAllow,
                    refused ? logged_text(record, "rule") : "", logged_text(record, "operation") == "stat"}];
    tally.count += record.value("count", 1U);
    tally.last_action = action;
    if (const auto call = record.find("after_call"); call != record.end())
      tally.after_tool = logged_text(*call, "tool");
  });
  if (damaged)
    fmt::print(stderr, "cordon: skipped {} lines that are not records; see `cordon audit verify`\n", damaged);
  return operations;
}

policy::Explanation decide_again(const policy::Explainer& explainer, const LoggedOperation& operation) {
  const auto& [kind, target] = operation.question;
  if (kind == Kind::kTool)
    return explain_decision(explainer.policy().decide_tool(target, operation.rule != policy::kDefaultDeny));
  if (kind > Kind::kExec) return explainer.explain(operation.question);
  if (operation.only_examines && explainer.leads_to_grant(target) && policy::is_folder(target))
    return {Verdict::kAllow, "granted"};

  return explainer.explain_resolved(target, static_cast<policy::Access>(kind),
                                    policy::is_always_private(target));
}

}  // namespace

int learn_policy(const PolicyOptions& options) {
  const policy::Explainer current(policy::load(options.sources), {});
  std::set<Question> refused;
  std::set<std::string> examined;
  std::set<std::string> notes;
  for (const auto& [operation, tally] : read_operations(options, {"violation"})) {
    const Question& question = operation.question;
    if (operation.verdict != Verdict::kDeny) continue;
    // Without the policy that was in force, the log is all there is to say that a rule forbade it.
    if (operation.rule != policy::kDefaultDeny) {
      notes.insert(inert("Not granted: " + question.text() + ": " + operation.rule + " forbade it"));
    } else if (operation.only_examines) {
      examined.insert(question.target);
    } else {
      refused.insert(question);
    }
    if (!tally.after_tool.empty()) {
      notes.insert(
          inert("Check " + question.text() + ": it came after a result from the tool " + tally.after_tool));
    }
  }
  // A folder on the way to a grant may be examined without a rule of its own.
  for (auto path = examined.rbegin(); path != examined.rend(); ++path) {
    const auto leads_on = [&](Kind kind) {
      const auto next = refused.lower_bound({kind, *path + "/"});
      return next != refused.end() && next->kind == kind && policy::is_within(next->target, *path);
    };
    if (std::ranges::none_of(std::array{Kind::kRead, Kind::kWrite, Kind::kExec}, leads_on) &&
        !current.leads_to_grant(*path)) {
      refused.insert({Kind::kRead, *path});
    }
  }
  const policy::Lesson lesson = learn(current, {refused.begin(), refused.end()});
  for (const std::string& skipped : lesson.skipped) notes.insert("Not granted: " + skipped);
  if (options.json) {
    fmt::print("{}\n", dump_json({{"policy", lesson.toml}, {"notes", notes}}));
    return 0;
  }
  fmt::print("# Learned from refusals. Review each grant: the log holds an attacker's attempts too.\n");
  for (const std::string& note : notes) fmt::print("# {}\n", note);
  fmt::print("{}", lesson.toml);
  return 0;
}

int replay_policy(const PolicyOptions& options) {
  const auto candidate = policy::load(options.sources);
  std::optional<policy::Explainer> explainer;
  std::optional<policy::Grants> compiled_for;
  std::map<std::tuple<Question, Verdict, Verdict, std::string>, Tally> changes;
  std::uint64_t total = 0;
  std::uint64_t unreadable = 0;
  bool saw_allowed_access = false;
  for (const auto& [operation, tally] :
       read_operations(options, {"violation", "access", "egress", "tool_call"})) {
    if (compiled_for != operation.grants)
      explainer.emplace(candidate, *(compiled_for = operation.grants), policy::Purpose::kReplay);
    saw_allowed_access |= operation.verdict == Verdict::kAllow && operation.question.kind <= Kind::kExec;
    try {
      const policy::Explanation now = decide_again(*explainer, operation);
      total += tally.count;
      // A call that needs approval may have been given it or not.
      if (now.verdict == operation.verdict ||
          (now.verdict == Verdict::kAsk && operation.verdict == Verdict::kDeny))
        continue;
      Tally& change = changes[{operation.question, operation.verdict, now.verdict, now.rule}];
      change = {change.count + tally.count, std::max(change.last_action, tally.last_action)};
    } catch (const Error&) {
      unreadable += tally.count;
    }
  }
  Json list = Json::array();
  std::uint64_t changed = 0;
  for (const auto& [key, tally] : changes) {
    const auto& [question, was, now, rule] = key;
    const auto name = [](Verdict verdict) { return policy::kVerdictNames[static_cast<int>(verdict)]; };
    changed += tally.count;
    list.push_back({{"kind", policy::kKindNames[static_cast<int>(question.kind)]},
                    {"target", question.target},
                    {"before", name(was)},
                    {"after", name(now)},
                    {"rule", rule},
                    {"count", tally.count},
                    {"last_action_id", tally.last_action}});
    if (options.json) continue;
    fmt::print("{}\n", inert(fmt::format("{} -> {}: {} ({}; {}x, last in action {})", name(was), name(now),
                                         question.text(), rule, tally.count, tally.last_action)));
  }
  if (options.json) {
    fmt::print(
        "{}\n",
        dump_json(
            {{"operations", total}, {"changed", changed}, {"malformed", unreadable}, {"changes", list}}));
    return 0;
  }
  fmt::print("{} of {} logged operations would be decided differently\n", changed, total);
  if (unreadable) fmt::print("{} more have a malformed target and were not judged\n", unreadable);
  if (!saw_allowed_access)
    fmt::print("The log has no allowed file access; `[audit] allowed_access = true` records it.\n");
  return 0;
}

}  // namespace cordon::cli
