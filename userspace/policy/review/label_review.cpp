#include "userspace/policy/review/label_review.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "userspace/common/json.hpp"
#include "userspace/policy/label_format.hpp"

namespace cordon::policy {
namespace {

// These two may miss that one pattern covers another. A diff then says "wider" too often, never too seldom.
bool is_sure_to_cover(const Glob& wide, const Glob& tight) {
  return wide == tight || (wide.variable == tight.variable && (wide.is_literal() || tight.is_literal()) &&
                           wide.covers(tight.prefix()));
}

bool is_sure_to_cover(const Wildcard& wide, const Wildcard& tight) {
  // Only a star can match this byte, which stands for the other pattern's stars.
  return wide.matches(fmt::format("{}", fmt::join(tight.pieces, std::string_view("\xff"))));
}

bool is_sure_to_cover(const PeerPattern& wide, const PeerPattern& tight) { return wide.covers(tight); }

template <typename Pattern>
bool any_covers(const LocatedList<Pattern>& list, const Pattern& tight) {
  return std::ranges::any_of(list, [&](const auto& wide) { return is_sure_to_cover(wide.value, tight); });
}

bool binds_no_later(const Restriction& one, const Restriction& other) {
  return std::ranges::all_of(one.after, [&](const auto& label) {
    return std::ranges::count(other.after, label.value, &Located<std::string>::value) > 0;
  });
}

// Whether every call that `other` stops or asks about is stopped by `one`, or likewise asked about.
bool is_as_strict_with_calls(const Restriction& one, const Restriction& other) {
  if (one.asks && !other.asks) return false;
  if (one.unless.empty()) return true;
  return !other.unless.empty() && std::ranges::all_of(other.unless, [&](const ArgumentTest& needed) {
    return std::ranges::any_of(one.unless, [&](const ArgumentTest& test) { return test.implies(needed); });
  });
}

// Lists what one policy's labels and restrictions do that the other's may not.
class LabelComparison {
 public:
  LabelComparison(const Policy& other, bool widens, std::vector<Change>& changes)
      : other_(other), widens_(widens), changes_(changes) {}

  void find_missing(const Policy& policy) {
    for (const auto& layer : policy.layers()) {
      if (layer->role == Role::kTrial) continue;
      for (const auto& [label, at] : layer->labels) {
        compare_sources(*layer, label, &LabelRule::files, "file ");
        compare_sources(*layer, label, &LabelRule::tools, "tool ");
        compare_sources(*layer, label, &LabelRule::hosts, "host ");
      }
    }
    for (const ActiveRestriction& rule : policy.labels().restrictions()) {
      if (!rule.is_trial()) compare_restriction(rule);
    }
  }

 private:
  void note(const char* kind, std::string example, std::string with, std::string without, std::string rule) {
    Change change{widens_, kind, std::move(example), std::move(with), std::move(without), std::move(rule)};
    if (!widens_) {
      std::swap(change.before, change.after);
      std::swap(change.rule_before, change.rule_after);
    }
    changes_.push_back(std::move(change));
  }

  template <typename Pattern>
  void compare_sources(const Layer& layer, const LabelRule& label, LocatedList<Pattern> LabelRule::*list,
                       const char* what) {
    for (const Located<Pattern>& source : label.*list) {
      const auto gives_it = [&](const auto& other) {
        return other.value.name == label.name && any_covers(other.value.*list, source.value);
      };
      const auto has_it = [&](const auto& other) {
        return other->role != Role::kTrial && std::ranges::any_of(other->labels, gives_it);
      };
      if (std::ranges::none_of(other_.layers(), has_it))
        note("label", what + source.value.text(), label.name, "not " + label.name, layer.rule(source.at));
    }
  }

  void compare_restriction(const ActiveRestriction& active) {
    const Restriction& rule = *active.written;
    // `part` is the restriction with one thing left in it to close.
    const auto require = [&](const Restriction& part, const auto& closes_it) {
      const auto is_enough = [&](const ActiveRestriction& other) {
        return !other.is_trial() && binds_no_later(*other.written, rule) && closes_it(*other.written);
      };
      if (std::ranges::none_of(other_.labels().restrictions(), is_enough))
        note("restriction", part.text(), "present", "absent", active.name);
    };
    if (rule.network) {
      require({.after = rule.after, .network = true, .network_except = rule.network_except},
              [&](const Restriction& other) {
                return other.network && std::ranges::all_of(other.network_except, [&](const auto& peer) {
                         return any_covers(rule.network_except, peer.value);
                       });
              });
    }
    for (const auto list : {&Restriction::write, &Restriction::exec}) {
      for (const Located<Glob>& glob : rule.*list) {
        Restriction part{.after = rule.after};
        (part.*list).push_back(glob);
        require(part, [&](const Restriction& other) { return any_covers(other.*list, glob.value); });
      }
    }
    for (const Located<Wildcard>& tool : rule.tools) {
      Restriction part{.after = rule.after, .asks = rule.asks, .unless = rule.unless};
      part.tools.push_back(tool);
      require(part, [&](const Restriction& other) {
        return any_covers(other.tools, tool.value) && is_as_strict_with_calls(other, rule);
      });
    }
  }

  const Policy& other_;
  bool widens_;
  std::vector<Change>& changes_;
};

}  // namespace

Peer peer_of(const Question& question) {
  if (question.kind == Kind::kConnect) return Peer::parse(question.target);
  std::string_view url = question.target;
  const bool is_plain = url.find(" http://") == url.find(' ');
  url.remove_prefix(url.find("//") + 2);
  return Peer::parse(url.substr(0, url.find_first_of("/?")), is_plain ? 80 : 443);
}

LabelSet labels_named(const Policy& policy, const std::vector<std::string>& names) {
  LabelSet labels = 0;
  for (const std::string& name : names) {
    if (!policy.labels().named(name)) throw Error("the policy has no label named " + name);
    labels |= policy.labels().named(name);
  }
  return labels;
}

cordon_marks marks_of(const Explainer& explainer, const Question& question, const Explanation& answer) {
  const LabelRules& rules = explainer.policy().labels();
  const cordon_tables tables = explainer.compiled().tables();
  if (rules.empty()) return {};
  if (question.kind == Kind::kTool) return {.labels = rules.of_tool(question.target)};
  if (question.is_about_a_path()) {
    const unsigned state = cordon_walk(&tables, cordon_start(&tables, answer.is_private), answer.resolved);
    return cordon_path_marks(&tables, state, operation_for(static_cast<Access>(question.kind)));
  }
  const Peer peer = peer_of(question);
  if (peer.host && explainer.policy().decide_name(*peer.host).allowed) return rules.of_host(*peer.host);
  const Address address = peer.address.value_or(Cidr::parse("127.0.0.1").first);
  return cordon_peer_marks(&tables, std::bit_cast<std::array<unsigned, 4>>(address.bytes).data());
}

Explanation with_restrictions(const Explainer& explainer, const Question& question, Explanation answer,
                              LabelSet held, const Objections& objections) {
  const LabelRules& rules = explainer.policy().labels();
  if (answer.verdict == Verdict::kDeny || rules.empty()) return answer;
  const cordon_marks marks = marks_of(explainer, question, answer);
  ToolRuling ruling;
  if (question.kind == Kind::kTool) {
    ruling = rules.rule_on(question.target, held, objections);
  } else {
    const cordon_tables tables = explainer.compiled().tables();
    const cordon_verdict verdict = cordon_restrict(&tables, {.allowed = 1}, held, 0, marks);
    if (!verdict.allowed || verdict.watched) {
      const unsigned bit = 1U << (verdict.rule - cordon_label_word(&tables, CORDON_LABELS_FIRST_RULE)) / 2;
      (verdict.allowed ? ruling.trial : ruling.enforced) =
          &*std::ranges::find(rules.restrictions(), bit, &ActiveRestriction::bit);
    }
  }
  if (ruling.trial && answer.trial_rule.empty()) answer.trial_rule = ruling.trial->name;
  std::vector<std::string> notes;
  if (const ActiveRestriction* rule = ruling.enforced) {
    answer.verdict = rule->written->asks ? Verdict::kAsk : Verdict::kDeny;
    answer.rule = rule->name;
    notes = {rule->written->reason, ruling.objection,
             rule->binds(held) ? "" : "it gives a label that closes it"};
  } else {
    notes = {answer.note};
  }
  if (marks.labels && answer.verdict != Verdict::kDeny)
    notes.push_back(fmt::format("it gives the label {}", fmt::join(rules.names(marks.labels), " and ")));
  std::erase(notes, "");
  answer.note = fmt::format("{}", fmt::join(notes, "; "));
  return answer;
}

Explanation explain_in(const Explainer& explainer, const Question& question,
                       const Circumstances& circumstances) {
  const Policy& policy = explainer.policy();
  const LabelSet held = labels_named(policy, circumstances.labels);
  const Json arguments = parse_json(circumstances.arguments, "the argument object");
  const Objections objections = question.kind == Kind::kTool
                                    ? policy.labels().test_arguments(question.target, arguments)
                                    : Objections();
  return with_restrictions(explainer, question, explainer.explain(question), held, objections);
}

std::vector<Change> label_changes(const Policy& before, const Policy& after) {
  std::vector<Change> changes;
  LabelComparison(after, true, changes).find_missing(before);
  LabelComparison(before, false, changes).find_missing(after);
  return changes;
}

std::vector<Diagnostic> label_warnings(const Policy& policy) {
  std::vector<Diagnostic> warnings;
  for (const auto& layer : policy.layers()) {
    for (const auto& [rule, at] : layer->restrictions) {
      for (const ArgumentTest& least : rule.unless) {
        const auto is_below = [&](const ArgumentTest& most) {
          return least.kind == "min" && most.kind == "max" && most.argument == least.argument &&
                 !least.accepts(parse_json(most.values.front()));
        };
        if (std::ranges::any_of(rule.unless, is_below))
          warnings.push_back(
              layer->diagnostic(at, "no value of " + least.argument + " is within both min and max"));
      }
    }
    for (const auto& [label, at] : layer->labels) {
      for (const auto& [peer, named_at] : label.hosts) {
        const auto host =
            peer.host ? HostName::parse((peer.host->wildcard ? "a." : "") + peer.host->name) : std::nullopt;
        if (!host) continue;
        const cordon_marks marks = policy.labels().of_host(*host);
        for (const ActiveRestriction& rule : policy.labels().restrictions()) {
          if (!(rule.bit & marks.restrictions) || !rule.after || !rule.binds(marks.labels)) continue;
          warnings.push_back(layer->diagnostic(
              named_at,
              peer.text() + " gives a label by which " + rule.name + " closes it, so no action can connect",
              "add it to network_except"));
        }
      }
    }
  }
  return warnings;
}

}  // namespace cordon::policy
