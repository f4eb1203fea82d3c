#include "userspace/controller/action_labels.hpp"

#include <algorithm>

#include <functional>
#include <utility>
#include "userspace/audit/store.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/job.hpp"
#include "userspace/enforce/describe.hpp"
#include "userspace/policy/citation.hpp"

namespace cordon::controller {
namespace {

constexpr const char* kByRequest = "request";
constexpr std::size_t kLongestLabelSource = 1024;
constexpr std::size_t kMostHeldLabels = 256;

audit::Entry label_entry(const HeldLabel& label) {
  using enum audit::Field;
  return audit::LabelEntry().set(kName, label.name).set(kKind, label.kind).set(kTarget, label.target);
}

std::string clauses(std::initializer_list<std::string> parts) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() || part.empty() ? "" : "; ") + part;
  return text;
}

// As in: the action holds customer-data (from /srv/crm/a.csv)
std::string holdings(const std::vector<HeldLabel>& chain) {
  std::string text;
  for (const HeldLabel& label : chain) {
    text += (text.empty() ? "the action holds the label " : " and ") + label.name;
    if (!label.target.empty() && label.kind != kByRequest) text += " (from " + label.target + ")";
  }
  return text;
}

void add_citation(Violation& violation, policy::Citation citation) {
  // The log finds a URL's path, to hide it, at the start of a request's reason.
  if (violation.operation == "request") {
    violation.reason = clauses({violation.reason, citation.reason});
  } else if (!violation.reason.starts_with(citation.reason)) {
    violation.reason = clauses({citation.reason, violation.reason});
  }
  violation.rule_reason = std::move(citation.reason);
  violation.rule_owner = std::move(citation.owner);
}

}  // namespace

const char* ActionLabels::find_fault(const std::vector<HeldLabel>& requested) {
  if (requested.size() > 2 * kMostHeldLabels) return "a request has too many labels; an action may hold 256";
  for (const auto& [name, kind, target, tool_call_id, action_id] : requested) {
    if (!policy::is_label_name(name))
      return "a label's name must be 1 to 64 letters, digits, '-', '_' and '.'";
    if (kind.size() + target.size() + tool_call_id.size() + action_id.size() > 8 * kLongestLabelSource)
      return "a label's source is longer than the limit of 8 KiB";
  }
  return nullptr;
}

ActionLabels::ActionLabels(Services& services, Job& job, const Origin& origin,
                           std::shared_ptr<CellLabels> labels, const std::vector<HeldLabel>& requested)
    : services_(services), job_(job), labels_(std::move(labels)) {
  std::vector<HeldLabel> brought;
  const std::string& conversation = job.context().conversation_id;
  if (!conversation.empty() && !(labels_->rules().empty() && requested.empty())) {
    conversation_.emplace(audit::Store(services.log.path()).folder() + "/conversations", origin.name(),
                          conversation);
    brought = conversation_->load();
    for (const HeldLabel& label : brought) stored_.insert(label.name);
  }
  brought.insert(brought.end(), requested.begin(), requested.end());
  std::set<std::string> distinct;
  for (const std::vector<HeldLabel>* list : {&listed(), &std::as_const(brought)}) {
    for (const HeldLabel& label : *list) distinct.insert(label.name);
  }
  // Only a request that adds one is refused, so that a conversation at the limit can go on.
  if (distinct.size() > kMostHeldLabels && distinct.size() > std::max(stored_.size(), listed().size()))
    throw Error("an action may hold 256 labels");
  policy::LabelSet wanted = 0;
  for (const HeldLabel& label : brought) wanted |= labels_->rules().named(label.name);
  // Only a session can have anything open.
  if (const auto use = labels_->board().use({.allowed = 1}, {.labels = wanted}); !use.verdict.allowed) {
    throw Error("the session has a file or socket open that " +
                labels_->compiled().rule_name(use.verdict.rule) +
                " closes under this request's labels; close the session");
  }
  for (HeldLabel& label : brought) {
    if (std::ranges::count(listed(), label.name, &HeldLabel::name)) continue;
    if (label.kind.empty()) {
      label = {label.name, kByRequest, kByRequest, job.context().tool_call_id, job.context().action_id};
      unlogged_.push_back(label);
    }
    labels_->listed.push_back(std::move(label));
  }
  labels_->listed_set |= wanted;
  for (const HeldLabel& label : listed()) store(label);
}

std::vector<std::string> ActionLabels::names() const {
  std::vector<std::string> names;
  for (const HeldLabel& label : listed()) names.push_back(label.name);
  return names;
}

void ActionLabels::log_requested() {
  for (const HeldLabel& label : std::exchange(unlogged_, {})) job_.ledger().record(label_entry(label));
}

void ActionLabels::store(const HeldLabel& label) {
  if (!conversation_ || stored_.contains(label.name)) return;
  conversation_->add(label);
  stored_.insert(label.name);
}

void ActionLabels::add(policy::LabelSet gained, const std::string& kind, const std::string& target) {
  const policy::LabelSet fresh = gained & ~labels_->listed_set;
  if (!fresh) return;
  labels_->listed_set |= fresh;
  for (std::string& name : labels_->rules().names(fresh)) {
    labels_->listed.push_back({std::move(name), kind, escape_name(shorten(target, kLongestLabelSource)),
                               job_.context().tool_call_id, job_.context().action_id});
    job_.ledger().record(label_entry(listed().back()));
  }
}

void ActionLabels::hear(policy::LabelSet gained, std::uint32_t operation, const std::string& target) {
  add(gained, enforce::describe(operation, "", "", "").kind, target);
}

bool ActionLabels::catch_up() {
  const policy::LabelSet held = labels_->board().held();
  if (const vmm::SharedLabels* shared = labels_->shared(); shared && held & ~labels_->listed_set) {
    const std::size_t count = std::min<std::size_t>(shared->notes_taken, shared->notes.size());
    for (std::size_t i = 0; i < count; ++i) {
      const vmm::SharedLabels::Note note = shared->notes[i];  // a copy, since the cell can change it
      if (note.operation < CORDON_OP_COUNT)
        hear(note.labels & held, note.operation,
             {note.target.data(), std::min<std::size_t>(note.size, note.target.size())});
    }
  }
  // The kernel's report of a label may be on its way, or lost. The state itself is the truth.
  if (held & ~labels_->listed_set && services_.enforcement.drain()) add(held, "unknown", "");
  try {
    if (conversation_ && !is_lost_)
      std::ranges::for_each(listed(), [this](const HeldLabel& label) { store(label); });
  } catch (const Error& error) {
    is_lost_ = true;
    job_.end(Ending::failed(error.what()));
  }
  return !is_lost_;
}

std::vector<HeldLabel> ActionLabels::chain_of(const policy::ActiveRestriction& restriction) const {
  std::vector<HeldLabel> chain;
  for (const auto& [name, at] : restriction.written->after) {
    auto found = std::ranges::find(listed(), name, &HeldLabel::name);
    if (found == listed().end() && restriction.is_trial())
      found = std::ranges::find(listed(), std::string(policy::kTrialLabelPrefix) + name, &HeldLabel::name);
    chain.push_back(found == listed().end() ? HeldLabel{name} : *found);
  }
  return chain;
}

void ActionLabels::explain(Violation& violation) {
  if (!labels_->rules().empty()) catch_up();
  // Two layers may use one id.
  const policy::ActiveRestriction* cause = nullptr;
  for (const policy::ActiveRestriction& one : labels_->rules().restrictions()) {
    if (one.name != violation.rule || one.is_trial() != violation.trial) continue;
    if (!cause || (!cause->binds(labels_->listed_set) && one.binds(labels_->listed_set))) cause = &one;
  }
  if (!cause) return add_citation(violation, policy::cite(*labels_->compiled().policy, violation));
  violation.labels = chain_of(*cause);
  add_citation(violation, {cause->written->reason, cause->written->owner});
  if (violation.reason.empty()) violation.reason = holdings(violation.labels);
}

std::pair<cordon_verdict, std::string> ActionLabels::use(cordon_marks marks, const std::string& kind,
                                                         const std::string& target) {
  catch_up();
  const auto [verdict, gained] = labels_->board().use({.allowed = 1}, marks);
  add(gained, kind, target);
  return {verdict, labels_->compiled().withholds_label(verdict.rule) ? kWithheldLabel : ""};
}

broker::ToolVerdict ActionLabels::narrow(broker::ToolVerdict verdict, std::string_view tool,
                                         const policy::Objections& objections) {
  catch_up();
  const policy::ToolRuling ruling =
      labels_->rules().rule_on(tool, labels_->listed_set | labels_->board().held(), objections);
  if (ruling.trial && verdict.trial_rule.empty()) verdict.trial_rule = ruling.trial->name;
  if (!ruling.enforced) return verdict;
  const policy::Restriction& written = *ruling.enforced->written;
  verdict.effect = written.asks ? broker::ToolVerdict::kAsk : broker::ToolVerdict::kDeny;
  verdict.rule = ruling.enforced->name;
  const bool names_labels = written.asks || written.reason.empty();
  verdict.reason =
      clauses({written.reason, names_labels ? holdings(chain_of(*ruling.enforced)) : "", ruling.objection});
  return verdict;
}

void ActionLabels::restrict(broker::ToolAccessOptions& options) {
  if (labels_->rules().empty()) return;
  options.tests_for = [policy = labels_->compiled().policy](const std::string& tool) {
    return [policy, tool](const Json& arguments) { return policy->labels().test_arguments(tool, arguments); };
  };
  options.restrict = std::bind_front(&ActionLabels::narrow, this);
  options.before_dispatch = [this](const std::string& tool) -> broker::ToolVerdict {
    auto [verdict, reason] = use({.labels = labels_->rules().of_tool(tool)}, "tool", tool);
    if (verdict.allowed) return {broker::ToolVerdict::kAllow};
    return {.rule = labels_->compiled().rule_name(verdict.rule), .reason = std::move(reason)};
  };
}

void ActionLabels::restrict(egress::Observer& observer) {
  if (labels_->rules().empty()) return;
  const auto decision_of = [labels = labels_](cordon_verdict verdict,
                                              std::string reason) -> egress::Restricted {
    if (verdict.allowed && !verdict.watched) return {};
    return {labels->compiled().rule_name(verdict.rule), std::move(reason), verdict.allowed != 0};
  };
  observer.before_connect = [this, decision_of](const policy::HostName& host, const std::string& target) {
    auto [verdict, reason] = use(labels_->rules().of_host(host), "network", target);
    return decision_of(verdict, std::move(reason));
  };
  observer.gate_for = [labels = labels_, decision_of](const policy::HostName& host) -> egress::SendGate {
    const cordon_marks marks{.restrictions = labels->rules().of_host(host).restrictions};
    if (!marks.restrictions) return {};
    return [labels, decision_of, marks] {
      return decision_of(labels->board().use({.allowed = 1}, marks).verdict, "");
    };
  };
}

}  // namespace cordon::controller
