#include "userspace/cli/policy_findings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <map>
#include <span>

#include "userspace/common/json.hpp"
#include "userspace/common/percent.hpp"
#include "userspace/common/text.hpp"

namespace cordon::cli {
namespace {

struct FindingRule {
  const char* id;
  const char* description;
};

// By PolicyFinding::Kind.
constexpr std::array<FindingRule, 6> kFindingRules = {{
    {"passed", "The file or case passed"},
    {"invalid", "The file cannot be used"},
    {"warning", "A rule does not do what it seems to, or expires soon"},
    {"failed-case", "A test case gets another verdict"},
    {"wider", "The change allows more"},
    {"narrower", "The change allows less"},
}};

const FindingRule& rule_of(const PolicyFinding& finding) {
  return kFindingRules.at(static_cast<std::size_t>(finding.kind));
}

std::string message_of(const PolicyFinding& finding) {
  const Diagnostic& said = finding.said;
  return printable(said.message + (said.suggestion.empty() ? "" : "; " + said.suggestion));
}

// Code hosts match a file by its path from the top of the checkout, where a job runs.
std::string path_in_checkout(const std::string& file) {
  const std::filesystem::path path = std::filesystem::absolute(file).lexically_normal();
  const std::filesystem::path relative = path.lexically_relative(std::filesystem::current_path());
  return relative.empty() || *relative.begin() == ".." ? path : relative;
}

std::string uri_of(const std::string& file) {
  const std::string path = path_in_checkout(file);
  return (path.starts_with('/') ? "file://" : "") + percent_encode_path(path);
}

// SARIF reads {0} as a placeholder, and [a](b) as a link.
std::string sarif_text(std::string_view text) {
  std::string literal;
  for (const char letter : text) {
    if (letter == '{' || letter == '}') literal += letter;
    if (letter == '(' && literal.ends_with(']')) literal += ' ';
    literal += letter;
  }
  return literal;
}

std::string xml_text(std::string_view bytes) {
  std::string text;
  for (const char letter : printable(bytes)) {
    const bool is_markup = std::string_view("<>&\"").find(letter) != std::string_view::npos;
    text += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
    // XML has no way to write these two.
    if (text.ends_with("\xef\xbf\xbe") || text.ends_with("\xef\xbf\xbf")) text.back() = '\xbd';
  }
  return text;
}

// Of one JUnit element.
struct JunitCounts {
  std::size_t tests = 0, failures = 0, errors = 0;
  std::string body;

  std::string element(std::string_view tag, std::string_view name) const {
    return fmt::format("<{0} name=\"{1}\" tests=\"{2}\" failures=\"{3}\" errors=\"{4}\">\n{5}</{0}>\n", tag,
                       xml_text(name), tests, failures, errors, body);
  }
};

}  // namespace

std::string sarif_report(const std::vector<PolicyFinding>& findings) {
  Json rules = Json::array();
  for (const auto& [id, description] : std::span(kFindingRules).subspan(1))
    rules.push_back({{"id", id}, {"shortDescription", {{"text", description}}}});
  Json results = Json::array();
  for (const PolicyFinding& finding : findings) {
    if (finding.kind == PolicyFinding::Kind::kPassed) continue;
    Json place;
    place["artifactLocation"]["uri"] = uri_of(finding.said.file);
    place["region"]["startLine"] = std::max(finding.said.line, 1U);
    if (finding.said.column) place["region"]["startColumn"] = finding.said.column;
    const bool is_harmless = finding.kind == PolicyFinding::Kind::kNarrower;
    Json result{{"ruleId", rule_of(finding).id},
                {"level", finding.fails ? "error"
                          : is_harmless ? "note"
                                        : "warning"}};
    result["message"]["text"] = sarif_text(message_of(finding));
    result["locations"][0]["physicalLocation"] = std::move(place);
    results.push_back(std::move(result));
  }
  Json report{{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"}, {"version", "2.1.0"}};
  Json& run = report["runs"][0];
  run["tool"]["driver"] = {{"name", "Cordon"}, {"version", CORDON_VERSION}, {"rules", std::move(rules)}};
  run["columnKind"] = "unicodeCodePoints";
  run["results"] = std::move(results);
  return dump_json(report) + "\n";
}

std::string junit_report(std::string_view command, const std::vector<PolicyFinding>& findings) {
  JunitCounts all;
  std::map<std::string, JunitCounts> suites;
  for (const PolicyFinding& finding : findings) {
    const std::string file = path_in_checkout(finding.said.file);
    const bool is_error = finding.kind == PolicyFinding::Kind::kInvalid;
    JunitCounts& suite = suites[file];
    for (JunitCounts* counts : {&all, &suite}) {
      ++counts->tests;
      if (finding.fails) ++(is_error ? counts->errors : counts->failures);
    }
    std::string outcome;
    if (finding.fails) {
      outcome =
          fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", is_error ? "error" : "failure",
                      rule_of(finding).id, xml_text(message_of(finding)), xml_text(finding.said.text()));
    } else if (finding.kind != PolicyFinding::Kind::kPassed) {
      outcome = "<system-out>" + xml_text(finding.said.text()) + "</system-out>";
    }
    suite.body +=
        fmt::format("  <testcase name=\"{0}\" classname=\"{1}\" file=\"{1}\" line=\"{2}\">{3}</testcase>\n",
                    xml_text(finding.subject.empty() ? finding.said.message : finding.subject),
                    xml_text(file), std::max(finding.said.line, 1U), outcome);
  }
  for (const auto& [file, suite] : suites) all.body += suite.element("testsuite", file);
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n" + all.element("testsuites", command);
}

}  // namespace cordon::cli
