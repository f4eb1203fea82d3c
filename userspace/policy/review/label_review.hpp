// What labels and restrictions mean for explain, test, diff and check.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "userspace/policy/labels.hpp"
#include "userspace/policy/review/diff.hpp"
#include "userspace/policy/review/explain.hpp"

namespace cordon::policy {

// What else an answer may depend on.
struct Circumstances {
  std::vector<std::string> labels;
  std::string arguments = "{}";  // of a tool call, as JSON
};

// Throws Error for a name that the policy does not have.
LabelSet labels_named(const Policy& policy, const std::vector<std::string>& names);

// The labels that doing this gives, and the restrictions in the tables that close it. `answer` allows it.
cordon_marks marks_of(const Explainer& explainer, const Question& question, const Explanation& answer);

// `answer` as the restrictions leave it.
Explanation with_restrictions(const Explainer& explainer, const Question& question, Explanation answer,
                              LabelSet held, const Objections& objections);

// Throws Error for malformed arguments, and as Explainer::explain does.
Explanation explain_in(const Explainer& explainer, const Question& question,
                       const Circumstances& circumstances);

// A label's source or a restriction that only one side is sure to have. Losing one is wider.
std::vector<Change> label_changes(const Policy& before, const Policy& after);

std::vector<Diagnostic> label_warnings(const Policy& policy);

// Of a question about a connection or a request. Throws Error.
Peer peer_of(const Question& question);

}  // namespace cordon::policy
