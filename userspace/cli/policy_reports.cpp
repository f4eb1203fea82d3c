// The commands that need only policy files: check, explain, show, test and diff.
#include "userspace/cli/policy_reports.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "userspace/audit/log.hpp"
#include "userspace/broker/arguments.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/template_cache.hpp"
#include "userspace/policy/review/cases.hpp"
#include "userspace/policy/review/diff.hpp"
#include "userspace/policy/review/lint.hpp"
#include "userspace/policy/review/settings.hpp"

namespace cordon::cli {
namespace {

using policy::Explainer;
using policy::Explanation;

void print_policy_line(const std::string& line) { fmt::print("{}\n", printable(line)); }

// A review reads only the files that it names. An installed copy of a ceiling would hide what an edit
// removes.
std::shared_ptr<const policy::Policy> load_for_review(policy::Sources sources) {
  sources.system_ceilings.clear();
  return policy::load(sources);
}

std::shared_ptr<const policy::Policy> load_for_review(const PolicyOptions& options, const std::string& file) {
  policy::Sources sources = options.sources;
  if (!file.empty()) (options.as_ceilings ? sources.ceilings : sources.policies).push_back(file);
  return load_for_review(std::move(sources));
}

// What `policy check` has found in its files so far.
struct PolicyFindings {
  std::vector<Diagnostic> errors;
  std::vector<Diagnostic> warnings;
  std::set<std::string> reported;

  void check(const PolicyOptions& options, const std::string& file) {
    try {
      if (file.ends_with("runtime.toml") && policy::read_small_file(file) == policy::runtime_layer().text)
        return;
      if (file.ends_with(policy::kCasesSuffix)) return static_cast<void>(policy::read_cases(file));
      const Explainer explainer(load_for_review(options, file));
      if (const auto problem = unmet_demand(explainer.compiled(), explainer.rules())) throw Error(*problem);
      add(warnings, lint(explainer));
    } catch (const policy::InvalidPolicy& invalid) {
      add(errors, invalid.diagnostics());
    } catch (const Error& error) {
      add(errors, {{.file = file, .message = error.what()}});
    }
  }

  // A shared ceiling is checked with every file, and reported once.
  void add(std::vector<Diagnostic>& list, const std::vector<Diagnostic>& found) {
    for (const Diagnostic& one : found) {
      if (reported.insert(one.text()).second) list.push_back(one);
    }
  }
};

Json diagnostics_json(const std::vector<Diagnostic>& diagnostics) {
  Json list = Json::array();
  for (const auto& [file, line, column, message, suggestion] : diagnostics) {
    list.push_back({{"file", file},
                    {"line", line},
                    {"column", column},
                    {"message", message},
                    {"suggestion", suggestion}});
  }
  return list;
}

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
  return json;
}

std::string cite(const std::string& value, const std::string& rule) {
  return rule.empty() ? value : value + " (" + rule + ")";
}

// Changes that differ only in their kind share a line, as in "read, write /srv".
void print_changes(const std::vector<policy::Change>& changes) {
  using Line = std::pair<bool, std::string>;
  std::vector<Line> lines;
  std::map<Line, std::string> kinds;
  for (const policy::Change& change : changes) {
    const Line line{change.widens,
                    fmt::format("{}: {} -> {}", change.example, cite(change.before, change.rule_before),
                                cite(change.after, change.rule_after))};
    std::string& listed = kinds[line];
    if (listed.empty()) lines.push_back(line);
    listed += (listed.empty() ? "" : ", ") + change.kind;
  }
  for (const Line& line : lines)
    print_policy_line(
        fmt::format("{} {} {}", line.first ? "wider   " : "narrower", kinds[line], line.second));
}

}  // namespace

int check_policies(const PolicyOptions& options) {
  if (options.files.empty() && options.sources.policies.empty() && options.sources.ceilings.empty()) {
    throw Error("name a policy file to check");
  }
  PolicyFindings findings;
  for (const std::string& file : options.files) findings.check(options, file);
  if (options.files.empty()) findings.check(options, "");
  const bool passed = findings.errors.empty() && (findings.warnings.empty() || !options.strict);
  if (options.json) {
    const Json report{{"ok", passed},
                      {"errors", diagnostics_json(findings.errors)},
                      {"warnings", diagnostics_json(findings.warnings)}};
    fmt::print("{}\n", dump_json(report));
    return !passed;
  }
  for (auto [list, label] :
       {std::pair(&findings.errors, "error: "), std::pair(&findings.warnings, "warning: ")}) {
    for (Diagnostic& diagnostic : *list) {
      diagnostic.message.insert(0, label);
      fmt::print(stderr, "{}\n", diagnostic.text());
    }
  }
  if (passed) fmt::print("ok\n");
  return !passed;
}

int explain_policy(const PolicyOptions& options) {
  const auto kind = std::ranges::find(policy::kKindNames, options.kind);
  if (kind == policy::kKindNames.end())
    throw Error("the kind must be read, write, exec, connect, request or tool");
  const policy::Question question{static_cast<policy::Kind>(kind - policy::kKindNames.begin()),
                                  options.target};
  policy::Grants grants = options.grants;
  grants.protected_paths = audit::protected_paths(audit::default_log_path());
  grants.protected_paths.push_back(controller::TemplateCache(controller::default_cache_folder()).folder());
  const Explainer explainer(policy::load(options.sources), grants);
  if (const auto problem = broker::check_arguments(options.arguments, "").problem) throw Error(*problem);
  const Explanation answer = explain_in(explainer, question, {options.labels, options.arguments});
  if (const auto problem = unmet_demand(explainer.compiled(), explainer.rules())) {
    fmt::print(stderr, "cordon: no action would run: {}\n", printable(*problem));
  }
  if (options.json) {
    fmt::print("{}\n", dump_json(explanation_json(explainer, question, answer)));
  } else {
    print_policy_line(fmt::format("{}: {}", answer.verdict_name(), question.text()));
    if (!answer.resolved.empty() && answer.resolved != question.target)
      print_policy_line("  file:  " + answer.resolved);
    print_policy_line("  rule:  " + answer.rule);
    print_policy_line("  layer: " + explainer.layer_of(answer.rule));
    if (!answer.trial_rule.empty()) print_policy_line("  trial: " + answer.trial_rule + " would refuse it");
    if (!answer.note.empty()) print_policy_line("  note:  " + answer.note);
  }
  return answer.verdict != policy::Verdict::kAllow;
}

int show_policy(const PolicyOptions& options) {
  policy::Sources sources = options.sources;
  sources.policies.insert(sources.policies.end(), options.files.begin(), options.files.end());
  const Explainer explainer(policy::load(sources));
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
    for (const auto& [key, value, at] : rules_of(layer)) {
      Json row{{"key", key}, {"value", value}, {"origin", layer.rule(at)}, {"layer", role_name(layer.role)}};
      add_row(key, value, layer.rule(at));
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
  if (options.json) {
    fmt::print("{}\n", dump_json(report));
  } else {
    std::ranges::for_each(lines, print_policy_line);
  }
  return 0;
}

int test_policies(const PolicyOptions& options) {
  Json failures = Json::array();
  std::size_t passed = 0;
  for (const std::string& path : options.files) {
    policy::CaseFile file = policy::read_cases(path, options.grants.workspace);
    std::ranges::copy(options.sources.policies, std::back_inserter(file.sources.policies));
    std::ranges::copy(options.sources.ceilings, std::back_inserter(file.sources.ceilings));
    const Explainer explainer(load_for_review(file.sources), file.grants, policy::Purpose::kTest);
    if (const auto problem = unmet_demand(explainer.compiled(), explainer.rules())) throw Error(*problem);
    for (const auto& [question, expected, at, circumstances] : file.cases) {
      Explanation answer;
      try {
        answer = explain_in(explainer, question, circumstances);
      } catch (const Error& error) {
        throw policy::InvalidPolicy({{file.path, at.line, at.column, error.what()}});
      }
      if (answer.verdict == expected) {
        ++passed;
        continue;
      }
      const std::string_view wanted = policy::kVerdictNames[static_cast<int>(expected)];
      failures.push_back(explanation_json(explainer, question, answer));
      failures.back().update({{"expected", wanted}, {"file", file.path}, {"line", at.line}});
      if (options.json) continue;
      print_policy_line(fmt::format("{}:{}: {}: expected {}, but got {} ({})", file.path, at.line,
                                    question.text(), wanted, answer.verdict_name(), answer.rule));
    }
  }
  fmt::print("{}\n",
             options.json
                 ? dump_json({{"passed", passed}, {"failed", failures.size()}, {"failures", failures}})
                 : fmt::format("{} passed, {} failed", passed, failures.size()));
  return !failures.empty();
}

int diff_policies(const PolicyOptions& options) {
  auto before = load_for_review(options, options.files.at(0));
  auto after = load_for_review(options, options.files.at(1));
  if (options.as_ceilings && options.sources.policies.empty()) {
    std::tie(before, after) =
        std::pair(with_widest_policy(*before, *after), with_widest_policy(*after, *before));
  }
  Json changes = Json::array();
  bool widens = false;
  const std::vector<policy::Change> found = diff(before, after);
  for (const policy::Change& change : found) {
    widens |= change.widens;
    changes.push_back({{"widens", change.widens},
                       {"kind", change.kind},
                       {"example", change.example},
                       {"before", change.before},
                       {"after", change.after},
                       {"rule_before", change.rule_before},
                       {"rule_after", change.rule_after}});
  }
  if (options.json) {
    fmt::print("{}\n", dump_json({{"widens", widens}, {"changes", changes}}));
  } else if (changes.empty()) {
    fmt::print("no change in access\n");
  } else {
    print_changes(found);
  }
  return widens && options.fail_on_widen;
}

}  // namespace cordon::cli
