// The commands that describe the policy in force: explain and show.
#include "userspace/cli/policy_reports.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "userspace/audit/log.hpp"
#include "userspace/broker/arguments.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/output_folder.hpp"
#include "userspace/controller/template_cache.hpp"
#include "userspace/policy/citation.hpp"
#include "userspace/policy/review/label_review.hpp"
#include "userspace/policy/review/lint.hpp"
#include "userspace/policy/review/settings.hpp"

namespace cordon::cli {
namespace {

using policy::Explainer;
using policy::Explanation;

std::vector<std::pair<std::string, std::string>> note_fields(const policy::RuleNote* note) {
  if (!note) return {};
  std::vector<std::pair<std::string, std::string>> fields{
      {"reason", note->reason},
      {"owner", note->owner},
      {"expires", note->expires ? policy::expiry_text(*note->expires) : ""}};
  std::erase_if(fields, [](const auto& field) { return field.second.empty(); });
  return fields;
}

// Of the rule that decided, or else of the expired grant that would have.
std::vector<std::pair<std::string, std::string>> answer_fields(const policy::Policy& policy,
                                                               const policy::Question& question,
                                                               const Explanation& answer) {
  if (const policy::NotedRule* noted = policy.find_noted(answer.rule)) return note_fields(noted->note);
  if (answer.verdict == policy::Verdict::kAllow) return {};
  constexpr const char* kViolationKinds[] = {"file", "file", "exec", "network", "network", "tool"};
  const bool is_about_peer =
      question.kind == policy::Kind::kConnect || question.kind == policy::Kind::kRequest;
  const auto [reason, owner] = cite(policy, {.kind = kViolationKinds[static_cast<int>(question.kind)],
                                             .operation = std::string(question.kind_name()),
                                             .target = is_about_peer             ? peer_of(question).text()
                                                       : answer.resolved.empty() ? question.target
                                                                                 : answer.resolved,
                                             .rule = answer.rule});
  const policy::RuleNote note{.reason = reason, .owner = owner};
  return note_fields(&note);
}

}  // namespace

void print_policy_line(const std::string& line) { fmt::print("{}\n", printable(line)); }

Json explanation_json(const Explainer& explainer, const policy::Question& question,
                      const Explanation& answer) {
  Json json{{"kind", question.kind_name()},
            {"target", question.target},
            {"verdict", answer.verdict_name()},
            {"allowed", answer.verdict == policy::Verdict::kAllow},
            {"rule", answer.rule},
            {"layer", explainer.layer_of(answer.rule)}};
  if (!answer.resolved.empty()) json["resolved"] = answer.resolved;
  if (!answer.trial_rule.empty()) json["trial_rule"] = answer.trial_rule;
  if (!answer.note.empty()) json["note"] = answer.note;
  for (const auto& [key, value] : answer_fields(explainer.policy(), question, answer)) json[key] = value;
  return json;
}

int explain_policy(const PolicyOptions& options) {
  const auto kind = std::ranges::find(policy::kKindNames, options.kind);
  if (kind == policy::kKindNames.end())
    throw Error("the kind must be read, write, exec, connect, request or tool");
  const policy::Question question{static_cast<policy::Kind>(kind - policy::kKindNames.begin()),
                                  options.target};
  policy::Grants grants = options.grants;
  const PolicyView view = view_policy(options);
  grants.protected_paths =
      audit::protected_paths(view.audit_log.empty() ? audit::default_log_path() : view.audit_log);
  grants.protected_paths.push_back(controller::TemplateCache(view.cache_folder.empty()
                                                                 ? controller::default_cache_folder()
                                                                 : view.cache_folder)
                                       .folder());
  if (const std::string kept = controller::kept_output_folder(); !kept.empty())
    grants.protected_paths.push_back(kept);
  grants.protected_paths.insert(grants.protected_paths.end(), view.secret_files.begin(),
                                view.secret_files.end());
  const Explainer explainer(view.policy, grants);
  if (const auto problem = broker::check_arguments(options.arguments, "").problem) throw Error(*problem);
  const Explanation answer = explain_in(explainer, question, {options.labels, options.arguments});
  if (const auto problem = unmet_demand(explainer.compiled(), explainer.rules())) {
    fmt::print(stderr, "cordon: no action would run: {}\n", printable(*problem));
  }
  if (options.wants_json()) {
    fmt::print("{}\n", dump_json(explanation_json(explainer, question, answer)));
  } else {
    print_policy_line(fmt::format("{}: {}", answer.verdict_name(), question.text()));
    if (!answer.resolved.empty() && answer.resolved != question.target)
      print_policy_line("  file:  " + answer.resolved);
    print_policy_line("  rule:  " + answer.rule);
    print_policy_line("  layer: " + explainer.layer_of(answer.rule));
    for (const auto& [key, value] : answer_fields(explainer.policy(), question, answer))
      print_policy_line(fmt::format("  {}: {}", key, value));
    if (!answer.trial_rule.empty()) print_policy_line("  trial: " + answer.trial_rule + " would refuse it");
    if (!answer.note.empty()) print_policy_line("  note:  " + answer.note);
  }
  return answer.verdict != policy::Verdict::kAllow;
}

int show_policy(const PolicyOptions& options) {
  PolicyOptions with_files = options;
  std::ranges::copy(options.files, std::back_inserter(with_files.sources.policies));
  const Explainer explainer(view_policy(with_files).policy);
  std::map<std::tuple<std::string, unsigned, unsigned>, std::vector<std::string>> warnings;
  for (const Diagnostic& one : lint(explainer))
    warnings[{one.file, one.line, one.column}].push_back(one.message);
  Json report{{"sha256", explainer.policy().sha256()}, {"rules", Json::array()}, {"settings", Json::array()}};
  std::vector<std::string> lines{"sha256 " + explainer.policy().sha256()};
  const auto add_row = [&](const std::string& key, const std::string& value, const std::string& origin) {
    lines.push_back(fmt::format("  {:<25} {:<44} {}", key, value, origin));
  };
  const auto add_layer = [&](const policy::Layer& layer) {
    lines.insert(lines.end(), {"", fmt::format("{} {}", role_name(layer.role), layer.path)});
    std::vector<policy::WrittenRule> rules = rules_of(layer);
    const std::size_t in_force = rules.size();
    if (layer.expired) std::ranges::move(rules_of(*layer.expired), std::back_inserter(rules));
    for (std::size_t i = 0; i < rules.size(); ++i) {
      const auto& [key, value, at] = rules[i];
      Json row{{"key", key}, {"value", value}, {"origin", layer.rule(at)}, {"layer", role_name(layer.role)}};
      add_row(key, i < in_force ? value : value + " (expired)", layer.rule(at));
      if (i >= in_force) row["expired"] = true;
      std::string noted;
      for (const auto& [field, text] : note_fields(layer.note(at))) {
        row[field] = text;
        noted += (noted.empty() ? "      " : "; ") + field + ": " + text;
      }
      if (!noted.empty()) lines.push_back(noted);
      for (const std::string& warning : warnings[{layer.path, at.line, at.column}]) {
        row["warning"] = warning;
        lines.push_back("    ^ " + warning);
      }
      report["rules"].push_back(std::move(row));
    }
  };
  for (const auto& layer : explainer.policy().layers()) add_layer(*layer);
  if (options.runtime) add_layer(policy::runtime_layer());
  lines.insert(lines.end(), {"", "settings"});
  for (const policy::Setting& setting : settings_of(explainer.policy())) {
    report["settings"].push_back(
        {{"key", setting.key}, {"value", setting.value}, {"origin", setting.origin}});
    add_row(setting.key, setting.value, setting.origin);
  }
  if (options.wants_json()) {
    fmt::print("{}\n", dump_json(report));
  } else {
    std::ranges::for_each(lines, print_policy_line);
  }
  return 0;
}

}  // namespace cordon::cli
