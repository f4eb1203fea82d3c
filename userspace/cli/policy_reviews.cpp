// The commands that review files for a pull request: check, test and diff.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <set>

#include "userspace/cli/audit_options.hpp"
#include "userspace/cli/policy_findings.hpp"
#include "userspace/cli/policy_reports.hpp"
#include "userspace/common/json.hpp"
#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/review/cases.hpp"
#include "userspace/policy/review/diff.hpp"
#include "userspace/policy/review/lint.hpp"
#include "userspace/policy/review/note_review.hpp"

namespace cordon::cli {
namespace {

using Found = PolicyFinding::Kind;

// A review reads only the files that it names. An installed copy of a ceiling would hide what an edit
// removes.
std::shared_ptr<const policy::Policy> load_for_review(policy::Sources sources,
                                                      policy::Occasion occasion = {}) {
  sources.system_ceilings.clear();
  return policy::load(sources, std::move(occasion));
}

std::shared_ptr<const policy::Policy> load_for_review(const PolicyOptions& options, const std::string& file) {
  policy::Sources sources = options.sources;
  if (!file.empty()) (options.as_ceilings ? sources.ceilings : sources.policies).push_back(file);
  return load_for_review(std::move(sources));
}

// A folder stands for the files beneath it whose names end so, leaving out what is hidden. Throws Error.
std::vector<std::string> files_among(const std::vector<std::string>& paths, std::string_view suffix) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    if (!policy::is_folder(path)) {
      files.push_back(path);
      continue;
    }
    std::set<std::string> found;
    std::error_code error;
    for (std::filesystem::recursive_directory_iterator entry(path, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (name.starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (name.ends_with(suffix) && !policy::is_folder(entry->path())) {
        found.insert(entry->path());
      }
    }
    if (error) throw Error("cannot list all of " + path + ": " + error.message());
    if (found.empty()) throw Error("there is no *" + std::string(suffix) + " file in " + path);
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

// What a command has found in its files so far.
class Review {
 public:
  // Whatever `work` throws is the fault of `file`, and the other files are still reviewed.
  template <typename Work>
  void attempt(const std::string& file, Work work) {
    file_ = file;
    try {
      work();
    } catch (const policy::InvalidPolicy& invalid) {
      add(Found::kInvalid, true, invalid.diagnostics());
    } catch (const Error& error) {
      add(Found::kInvalid, true, {{.file = file, .message = error.what()}});
    }
  }

  // A shared ceiling is checked with every file, and reported once.
  void add(Found kind, bool fails, const std::vector<Diagnostic>& found) {
    for (const Diagnostic& one : found) {
      if (!reported_.insert(one.text()).second) continue;
      diagnostics_[kind].push_back(one);
      add({kind, fails, one});
    }
  }

  void add(PolicyFinding finding) {
    if (finding.said.file.empty()) finding.said.file = file_;
    findings_.push_back(std::move(finding));
  }

  const std::vector<Diagnostic>& diagnostics(Found kind) { return diagnostics_[kind]; }
  bool has_failed() const { return std::ranges::any_of(findings_, &PolicyFinding::fails); }

  // False if the format is the command's own.
  bool print_for_pull_request(const PolicyOptions& options, std::string_view command) const {
    if (options.format != "sarif" && options.format != "junit") return false;
    print_text(options.format == "sarif" ? sarif_report(findings_) : junit_report(command, findings_));
    flush_stdout();
    return true;
  }

 private:
  std::string file_;
  std::vector<PolicyFinding> findings_;
  std::map<Found, std::vector<Diagnostic>> diagnostics_;
  std::set<std::string> reported_;
};

void check_file(const PolicyOptions& options, const std::string& file, Review& review) {
  if (file.ends_with("runtime.toml") && policy::read_small_file(file) == policy::runtime_layer().text) return;
  if (file.ends_with(policy::kCasesSuffix)) return static_cast<void>(policy::read_cases(file));
  const policy::Explainer explainer(load_for_review(options, file));
  if (const auto problem = unmet_demand(explainer.compiled(), explainer.rules())) throw Error(*problem);
  review.add(Found::kWarning, options.strict, lint(explainer));
  if (auto errors = duplicate_ids(explainer.policy()); !errors.empty())
    throw policy::InvalidPolicy(std::move(errors));
}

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

// The results of `policy test`.
struct CaseResults {
  std::size_t passed = 0;
  Json failures = Json::array();
};

void run_cases(const PolicyOptions& options, const std::string& path, Review& review, CaseResults& results) {
  policy::CaseFile file = policy::read_cases(path, options.grants.workspace, options.user);
  std::ranges::copy(options.sources.policies, std::back_inserter(file.sources.policies));
  std::ranges::copy(options.sources.ceilings, std::back_inserter(file.sources.ceilings));
  const policy::Explainer explainer(load_for_review(file.sources, {.account = file.caller}), file.grants,
                                    policy::Purpose::kTest);
  if (const auto problem = unmet_demand(explainer.compiled(), explainer.rules())) throw Error(*problem);
  for (const auto& [question, expected, at, circumstances] : file.cases) {
    policy::Explanation answer;
    try {
      answer = explain_in(explainer, question, circumstances);
    } catch (const Error& error) {
      throw policy::InvalidPolicy({{file.path, at.line, at.column, error.what()}});
    }
    const std::string_view wanted = policy::kVerdictNames[static_cast<int>(expected)];
    const bool fails = answer.verdict != expected;
    const std::string message = fmt::format("{}: expected {}, but got {} ({})", question.text(), wanted,
                                            answer.verdict_name(), answer.rule);
    review.add({fails ? Found::kFailedCase : Found::kPassed,
                fails,
                {file.path, at.line, at.column, message},
                fmt::format("{} {}", wanted, question.text())});
    if (!fails) {
      ++results.passed;
      continue;
    }
    results.failures.push_back(explanation_json(explainer, question, answer));
    results.failures.back().update({{"expected", wanted}, {"file", file.path}, {"line", at.line}});
    if (options.format == "text") print_policy_line(fmt::format("{}:{}: {}", file.path, at.line, message));
  }
}

std::string with_rule(const std::string& value, const std::string& rule) {
  return rule.empty() ? value : value + " (" + rule + ")";
}

std::string change_text(const policy::Change& change) {
  return fmt::format("{}: {} -> {}{}", change.example, with_rule(change.before, change.rule_before),
                     with_rule(change.after, change.rule_after),
                     change.from ? ", from " + policy::expiry_text(*change.from) : "");
}

// Changes that differ only in their kind share a line, as in "read, write /srv".
void print_changes(const std::vector<policy::Change>& changes) {
  using Line = std::pair<bool, std::string>;
  std::vector<Line> lines;
  std::map<Line, std::string> kinds;
  for (const policy::Change& change : changes) {
    const Line line{change.widens, change_text(change)};
    std::string& listed = kinds[line];
    if (listed.empty()) lines.push_back(line);
    listed += (listed.empty() ? "" : ", ") + change.kind;
  }
  for (const Line& line : lines)
    print_policy_line(
        fmt::format("{} {} {}", line.first ? "wider   " : "narrower", kinds[line], line.second));
}

// At the rule that decides after the change, if a file holds it.
Diagnostic at_new_rule(const policy::Policy& after, const policy::Change& change,
                       const std::string& new_file) {
  const std::string message =
      fmt::format("{} {} {}", change.widens ? "wider" : "narrower", change.kind, change_text(change));
  const std::string& rule = change.rule_after;
  if (const policy::NotedRule* noted = after.find_noted(rule))
    return noted->layer->diagnostic(noted->at, message);
  for (const auto& layer : after.layers()) {
    if (layer->path.empty() || !rule.starts_with(layer->name + ":")) continue;
    SourcePosition at;
    std::from_chars(rule.data() + layer->name.size() + 1, rule.data() + rule.size(), at.line);
    return layer->diagnostic(at, message);
  }
  return {.file = new_file, .message = message};
}

}  // namespace

int check_policies(const PolicyOptions& options) {
  const policy::Sources& shared = options.sources;
  if (options.files.empty() && shared.policies.empty() && shared.ceilings.empty())
    throw Error("name a policy file to check");
  Review review;
  for (const std::string& file :
       options.files.empty() ? std::vector<std::string>(1) : files_among(options.files, ".toml")) {
    const std::string& name = !file.empty()             ? file
                              : shared.policies.empty() ? shared.ceilings.front()
                                                        : shared.policies.front();
    review.attempt(name, [&] {
      check_file(options, file, review);
      review.add({Found::kPassed, false, {name}, "is valid"});
    });
  }
  const bool passed = !review.has_failed();
  if (review.print_for_pull_request(options, "cordon policy check")) return !passed;
  if (options.wants_json()) {
    const Json report{{"ok", passed},
                      {"errors", diagnostics_json(review.diagnostics(Found::kInvalid))},
                      {"warnings", diagnostics_json(review.diagnostics(Found::kWarning))}};
    fmt::print("{}\n", dump_json(report));
    return !passed;
  }
  for (const auto& [kind, label] :
       {std::pair(Found::kInvalid, "error: "), std::pair(Found::kWarning, "warning: ")}) {
    for (Diagnostic diagnostic : review.diagnostics(kind)) {
      diagnostic.message.insert(0, label);
      fmt::print(stderr, "{}\n", diagnostic.text());
    }
  }
  if (passed) fmt::print("ok\n");
  return !passed;
}

int test_policies(const PolicyOptions& options) {
  Review review;
  CaseResults results;
  for (const std::string& path : files_among(options.files, policy::kCasesSuffix))
    review.attempt(path, [&] { run_cases(options, path, review, results); });
  const bool is_printed = review.print_for_pull_request(options, "cordon policy test");
  if (const auto& errors = review.diagnostics(Found::kInvalid); !errors.empty())
    throw policy::InvalidPolicy(errors);
  const auto& [passed, failures] = results;
  if (!is_printed) {
    fmt::print("{}\n",
               options.wants_json()
                   ? dump_json({{"passed", passed}, {"failed", failures.size()}, {"failures", failures}})
                   : fmt::format("{} passed, {} failed", passed, failures.size()));
  }
  return !failures.empty();
}

int diff_policies(const PolicyOptions& options) {
  auto before = load_for_review(options, options.files.at(0));
  auto after = load_for_review(options, options.files.at(1));
  if (options.as_ceilings && options.sources.policies.empty()) {
    std::tie(before, after) =
        std::pair(with_widest_policy(*before, *after), with_widest_policy(*after, *before));
  }
  Review review;
  Json changes = Json::array();
  bool widens = false;
  const std::vector<policy::Change> found = diff(before, after);
  for (const policy::Change& change : found) {
    widens |= change.widens;
    review.add({change.widens ? Found::kWider : Found::kNarrower, change.widens && options.fail_on_widen,
                at_new_rule(*after, change, options.files.at(1))});
    changes.push_back({{"widens", change.widens},
                       {"kind", change.kind},
                       {"example", change.example},
                       {"before", change.before},
                       {"after", change.after},
                       {"rule_before", change.rule_before},
                       {"rule_after", change.rule_after}});
    if (change.from) changes.back()["from"] = policy::expiry_text(*change.from);
  }
  if (found.empty()) review.add({Found::kPassed, false, {options.files.at(1)}, "no change in access"});
  if (review.print_for_pull_request(options, "cordon policy diff")) return review.has_failed();
  if (options.wants_json()) {
    fmt::print("{}\n", dump_json({{"widens", widens}, {"changes", changes}}));
  } else if (changes.empty()) {
    fmt::print("no change in access\n");
  } else {
    print_changes(found);
  }
  return review.has_failed();
}

}  // namespace cordon::cli
