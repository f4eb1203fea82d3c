#include "userspace/policy/review/replay.hpp"

#include <algorithm>

#include "userspace/common/json.hpp"
#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/review/label_review.hpp"

namespace cordon::policy {
namespace {

bool names_request_folders(const Layer& layer) {
  for (const auto* list : {&layer.deny, &layer.deny_write, &layer.exec_allow, &layer.exec_deny}) {
    for (const auto& [glob, at] : *list) {
      if (!beneath_guest_name(glob, "/input").empty() || !beneath_guest_name(glob, "/output").empty())
        return true;
    }
  }
  return false;
}

// Whether a grant of what was asked for is sure to clear the refusal. The log holds one path of a refused
// move or link.
bool is_cleared_by_a_grant(const LoggedOperation& refusal) {
  return refusal.name != "rename" && refusal.name != "link" && refusal.objection.empty() &&
         refusal.rule != kSafeguard && refusal.rule != kProtected && !refusal.rule.starts_with("limits.");
}

Explanation decide_with(const Explainer& explainer, const LoggedOperation& operation) {
  const auto& [kind, target] = operation.question;
  const Policy& policy = explainer.policy();
  if (kind == Kind::kTool) return explain_decision(policy.decide_tool(target, operation.objection.empty()));
  if (operation.name == "resolve") {
    if (const auto host = Peer::parse(target).host) return explain_decision(policy.decide_name(*host));
  }
  if (!operation.question.is_about_a_path()) return explainer.explain(operation.question);

  Explanation now =
      explainer.explain_resolved(target, static_cast<Access>(kind), vmm::is_always_private(target));
  if (now.verdict != Verdict::kAllow && operation.name == "stat" && explainer.may_stat(target))
    return {Verdict::kAllow, kGranted};
  const bool takes_away = operation.name == "remove" || operation.name == "rename";
  if (now.verdict == Verdict::kAllow && takes_away && explainer.is_top_of_writable_tree(target) &&
      is_folder(target))
    return {Verdict::kDeny, kSafeguard};
  return now;
}

// Empty if it depends on arguments that were not logged.
std::optional<Explanation> restricted(const Explainer& explainer, const LoggedOperation& operation,
                                      Explanation answer) {
  const LabelRules& rules = explainer.policy().labels();
  const Question& question = operation.question;
  if (rules.empty() || operation.name == "stat" || operation.name == "resolve") return answer;
  const auto given = [&](const Objections& objections) {
    return with_restrictions(explainer, question, answer, operation.labels, objections);
  };
  if (question.kind != Kind::kTool) return given({});
  try {
    return given(rules.test_arguments(question.target, parse_json(operation.arguments)));
  } catch (const Error&) {
    // What is not an object fails every test.
    const Explanation at_worst = given(rules.test_arguments(question.target, Json()));
    return at_worst.verdict == given({}).verdict ? std::optional(at_worst) : std::nullopt;
  }
}

}  // namespace

Replayer::Replayer(std::shared_ptr<const Policy> candidate)
    : candidate_(std::move(candidate)), without_request_(candidate_, {}, Purpose::kReplay) {
  for (const auto& layer : candidate_->layers()) has_guest_rules_ |= names_request_folders(*layer);
  for (const PathRule& rule : without_request_.rules().host) {
    if (rule.exact) pinned_paths_.push_back(rule.glob.prefix());
  }
}

Replayer& Replayer::for_caller(uid_t uid) {
  if (!candidate_->is_personal() || uid == candidate_->occasion().uid) return *this;
  std::unique_ptr<Replayer>& other = other_callers_[uid];
  if (!other) other = std::make_unique<Replayer>(candidate_->on({uid}));
  return *other;
}

void Replayer::use_grants(const Grants& grants) {
  if (grants == grants_) return;
  grants_ = grants;
  with_request_.reset();
  const auto is_in_output = [&](const std::string& path) { return is_within(path, grants.output); };
  // A warning may be of a link that is not followed, but would be if it led into the output.
  const bool output_changes_rules =
      !grants.output.empty() &&
      (std::ranges::any_of(pinned_paths_, is_in_output) || !without_request_.rules().warnings.empty());
  only_adds_folders_ =
      grants.program.empty() && grants.workspace.empty() && !has_guest_rules_ && !output_changes_rules;
}

std::optional<Explanation> Replayer::decide(const LoggedOperation& operation) {
  if (Replayer& own = for_caller(operation.uid); &own != this) return own.decide(operation);
  use_grants(operation.grants);
  const Explainer& explainer = explainer_for(operation.question);
  std::optional<Explanation> now = restricted(explainer, operation, decide_with(explainer, operation));
  if (now && operation.verdict == Verdict::kDeny && now->verdict == Verdict::kAllow &&
      !is_cleared_by_a_grant(operation))
    return std::nullopt;
  return now;
}

unsigned Replayer::labels_given_by(const LoggedOperation& operation) try {
  const Question& question = operation.question;
  if (operation.name == "stat" || operation.name == "getxattr") return 0;
  return marks_of(for_caller(operation.uid).without_request_, question, {.resolved = question.target}).labels;
} catch (const Error&) {
  return 0;  // decide() reports the malformed target
}

// Every action may have folders of its own, and compiling for each would be slow. But most requests only add
// their folders: outside them nothing changes, and inside them a grant of everything gives the same verdict.
const Explainer& Replayer::explainer_for(const Question& question) {
  if (!question.is_about_a_path()) return without_request_;
  std::vector<std::string> folders = grants_.readable;
  folders.insert(folders.end(), {grants_.input, grants_.output});
  std::erase(folders, "");
  const auto holds_target = [&](const std::string& folder) { return is_within(question.target, folder); };
  const auto leads_there = [&](const std::string& folder) { return is_within(folder, question.target); };
  if (!only_adds_folders_ || std::ranges::any_of(folders, leads_there)) {
    if (!with_request_) with_request_.emplace(candidate_, grants_, Purpose::kReplay);
    return *with_request_;
  }
  if (!grants_.output.empty() && holds_target(grants_.output)) return granting_everything(Access::kWrite);
  return std::ranges::any_of(folders, holds_target) ? granting_everything(Access::kRead) : without_request_;
}

const Explainer& Replayer::granting_everything(Access access) {
  std::optional<Explainer>& explainer = granting_everything_.at(static_cast<int>(access));
  if (!explainer) {
    PathRules rules = without_request_.rules();
    rules.host.insert(rules.host.begin(), {{}, Effect::kGrant, access, "request"});
    explainer.emplace(candidate_, std::move(rules));
  }
  return *explainer;
}

}  // namespace cordon::policy
