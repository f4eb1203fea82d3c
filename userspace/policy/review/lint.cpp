#include "userspace/policy/review/lint.hpp"

#include <algorithm>
#include <map>

#include "userspace/common/units.hpp"
#include "userspace/policy/review/explore.hpp"
#include "userspace/policy/review/label_review.hpp"
#include "userspace/policy/review/network_examples.hpp"
#include "userspace/policy/review/note_review.hpp"
#include "userspace/policy/trial_limits.hpp"

namespace cordon::policy {
namespace {

// Collects one policy's warnings.
class Linter {
 public:
  explicit Linter(const Explainer& explainer)
      : explainer_(explainer), policy_(explainer.policy()), warnings_(explainer.rules().warnings) {}

  std::vector<Diagnostic> run() {
    for (const auto find : {label_warnings, expiry_warnings})
      std::ranges::move(find(policy_), std::back_inserter(warnings_));
    check_path_grants();
    for (const auto& layer : policy_.layers()) {
      check_unreachable_paths(*layer);
      if (layer->role == Role::kTrial) check_trial(*layer);
      if (layer->bounds()) continue;
      for (const auto& rule : layer->network_allow) {
        check_network_grant(*layer, rule);
        if (rule.value.cidr) check_way_round_host_denials(*layer, rule);
      }
      check_tools(*layer);
      check_settings(*layer);
    }
    const auto key = [](const Diagnostic& one) {
      return std::tie(one.file, one.line, one.column, one.message);
    };
    std::ranges::sort(warnings_, {}, key);
    const auto is_same = [&](const Diagnostic& one, const Diagnostic& other) {
      return key(one) == key(other);
    };
    warnings_.erase(std::unique(warnings_.begin(), warnings_.end(), is_same), warnings_.end());
    return std::move(warnings_);
  }

 private:
  void warn(const Layer& layer, SourcePosition at, std::string message, std::string suggestion = {}) {
    warnings_.push_back(layer.diagnostic(at, std::move(message), std::move(suggestion)));
  }

  void warn_cancelled(const Layer& layer, SourcePosition at, const std::string& what,
                      const std::string& rule) {
    warn(layer, at, what + " has no effect: " + rule + " (" + explainer_.layer_of(rule) + ") cancels it");
  }

  bool allows_any(const PathRule& rule) const {
    const Compiled& compiled = explainer_.compiled();
    bool allowed = decide_path(compiled, rule.glob.example(), rule.access).allowed;
    if (allowed) return true;
    if (const std::string top = rule.glob.prefix(); !explainer_.leads_to_grant(top))
      return rule.glob.matches(top) && decide_path(compiled, top, rule.access).allowed;
    const Automaton automaton = build_automaton({{{&rule.glob, 0, false}}}, 0);
    const cordon_tables tables = compiled.tables();
    explore(Walker::over(automaton), Walker::over(compiled, false), true,
            [&](unsigned own, unsigned state, const auto&) {
              allowed = !automaton.mark_sets[automaton.states[own].marks].empty() &&
                        cordon_decide_path(&tables, state, operation_for(rule.access), 0).allowed;
              return !allowed;
            });
    return allowed;
  }

  void check_path_grants() {
    // A rule may have several spellings, and any one that works is enough.
    std::map<std::tuple<const Layer*, unsigned, unsigned>, std::vector<const PathRule*>> spellings;
    for (const PathRule& rule : explainer_.rules().host) {
      if (rule.layer && rule.effect == Effect::kGrant && !rule.exact) {
        spellings[{rule.layer, rule.at.line, rule.at.column}].push_back(&rule);
      }
    }
    for (const auto& [place, rules] : spellings) {
      const PathRule& rule = *rules.front();
      const std::string what = Question{static_cast<Kind>(rule.access), rule.glob.text()}.text();
      if (std::ranges::none_of(rules, [&](const PathRule* one) { return allows_any(*one); })) {
        warn_cancelled(*rule.layer, rule.at, what,
                       explainer_.explain_resolved(rule.glob.example(), rule.access).rule);
      }
      const std::string path = rule.glob.prefix();
      if (rule.access == Access::kExec &&
          (path.ends_with("/busybox") || path.ends_with("/toybox") || path.ends_with("/coreutils"))) {
        warn(*rule.layer, rule.at, path + " is many programs in one file, and this allows them all");
      }
    }
  }

  void check_unreachable_paths(const Layer& layer) {
    for (const auto* list : {&layer.deny, &layer.deny_write, &layer.exec_deny}) {
      for (const auto& [glob, at] : *list) {
        if (holds_variable(glob.under("/").text()))
          warn(layer, at, glob.text() + " is taken literally: variables are not expanded",
               "write * for any name, or ${user} for the caller's");
      }
    }
    for (const auto* list : {&layer.read, &layer.write}) {
      for (const auto& [glob, at] : *list) {
        if (!glob.variable.empty()) continue;
        if (glob.starts_with("input") || glob.starts_with("output")) {
          warn(layer, at, glob.text() + " never matches a mounted file: read and write rules take host paths",
               "name the host folder");
        } else if (glob.starts_with("proc") || glob.starts_with("sys")) {
          warn(layer, at, glob.text() + " never matches: an action cannot reach the host's /proc or /sys");
        } else if (vmm::is_always_private(glob.prefix())) {
          warn(layer, at, glob.text() + " never matches: an action has a private folder of that name",
               "mount the host's somewhere else");
        }
      }
    }
  }

  // The grant, and each deny rule and bound that may concern it.
  NetworkRules with_restrictions(const NetworkRule& grant) const {
    NetworkRules rules{&grant};
    for (const auto& layer : policy_.layers()) {
      for (const auto& one : layer->network_deny) rules.push_back(&one.value);
      if (!layer->bounds()) continue;
      for (const auto& one : layer->network_allow) rules.push_back(&one.value);
    }
    std::erase_if(rules, [&](const NetworkRule* other) { return !may_meet(grant, *other); });
    return rules;
  }

  // Whether a rule keeps any effect depends on the other layers only where their rules start or end.
  void check_network_grant(const Layer& layer, const Located<NetworkRule>& grant) {
    const NetworkRule& rule = grant.value;
    if (rule.ports.empty() || (rule.methods.is_set() && rule.methods.empty()) ||
        (rule.paths.is_set() && rule.paths.empty())) {
      return warn(layer, grant.at, "the rule never matches, since one of its lists is empty");
    }
    const NetworkRules rules = with_restrictions(rule);
    Decision first{.rule = ""};
    const auto works = [&](const Decision& decision) {
      if (first.rule.empty()) first = decision;
      return decision.allowed;
    };
    for (const Peer& peer : distinguishing_peers(rules, &rule)) {
      if (peer.address && works(policy_.decide_address(*peer.address, peer.port))) return;
      if (!peer.host) continue;
      for (const auto& [method, path] : distinguishing_requests(rules_for(rules, peer))) {
        if (rule.fits(method, path) && works(policy_.decide_request(*peer.host, peer.port, method, path)))
          return;
      }
    }
    warn_cancelled(layer, grant.at, rule.text(), first.rule);
  }

  // A connection to an address carries no name for a host rule to refuse.
  void check_way_round_host_denials(const Layer& layer, const Located<NetworkRule>& grant) {
    const NetworkRules restrictions = with_restrictions(grant.value);
    for (const auto& other : policy_.layers()) {
      for (const auto& located : other->network_deny) {
        const NetworkRule& denial = located.value;
        if (!denial.host) continue;
        NetworkRule overlap = grant.value;
        overlap.ports = denial.ports;
        NetworkRules rules = restrictions;
        rules.push_back(&overlap);
        const auto is_open = [&](const Peer& peer) {
          return peer.address && denial.has_port(peer.port) &&
                 policy_.decide_address(*peer.address, peer.port).allowed;
        };
        if (std::ranges::none_of(distinguishing_peers(rules, &grant.value), is_open)) continue;
        warn(layer, grant.at,
             grant.value.text() + " gets round " + other->rule(located.at) + ", which denies " +
                 denial.host->text() + " only by name, if that host has an address in the range",
             "grant hosts in place of addresses, or deny by cidr");
        return;
      }
    }
  }

  // What a report-only ceiling would bind, but no run reports.
  void check_trial(const Layer& trial) {
    const auto warn_untried = [&](SourcePosition at, const std::string& key) {
      if (at.line) warn(trial, at, "a report-only ceiling cannot tell what " + key + " would refuse");
    };
    const LimitValues enforced = limit_values(policy_.limits());
    for (std::size_t i = 0; i < enforced.size(); ++i) {
      const auto& limit = trial.limits[i];
      if (limit && limit->value < enforced[i] && !is_measured(kLimitKeys[i].name))
        warn_untried(limit->at, "limits." + std::string(kLimitKeys[i].name));
    }
    if (trial.interpreter && trial.interpreter->value != policy_.python().interpreter)
      warn(trial, trial.interpreter->at,
           "it would not allow the interpreter " + policy_.python().interpreter);
    for (const std::string& module : policy_.python().preload) {
      if (trial.preload.is_set() &&
          std::ranges::count(trial.preload, module, &Located<std::string>::value) == 0)
        warn(trial, trial.preload.at, "it would keep " + module + " from being preloaded");
    }
    warn_untried(trial.required_enforcers.at, "enforcement.require");
    warn_untried(trial.screen_imports.at, "screen.imports");
    warn_untried(trial.screen_builtins.at, "screen.builtins");
    warn_untried(trial.screen_methods.at, "screen.methods");
    for (const auto& [bound, at] : trial.network_allow) {
      if (!bound.methods.is_set() && !bound.paths.is_set()) continue;
      NetworkRules rules{&bound};
      for (const auto& layer : policy_.layers()) {
        for (const auto& one : layer->network_allow) rules.push_back(&one.value);
      }
      for (const Peer& peer : distinguishing_peers(rules, &bound)) {
        if (!peer.host || policy_.decide_host(*peer.host, peer.port).blind_trial_rule.empty()) continue;
        warn(trial, at, "a report-only ceiling cannot see the methods and paths sent to " + peer.text(),
             "have an enforced rule inspect that host");
        break;
      }
    }
  }

  void check_tools(const Layer& layer) {
    for (const auto* list : {&layer.tools_allow, &layer.tools_ask}) {
      for (const auto& [pattern, at] : *list) {
        const ToolDecision decision = policy_.decide_tool(pattern.example());
        if (decision.allowed || decision.ask || overlaps_a_ceiling(pattern)) continue;
        warn_cancelled(layer, at, "tool " + pattern.text(), decision.rule);
      }
    }
  }

  // As crm.* does under a ceiling that allows only crm.get_*.
  bool overlaps_a_ceiling(const Wildcard& pattern) const {
    const std::string mine = pattern.example();
    const auto overlaps = [&](const Located<Wildcard>& bound) {
      const std::string theirs = bound.value.example();
      for (const std::string& name : {theirs, mine + theirs, theirs + mine}) {
        if (!pattern.matches(name) || !bound.value.matches(name)) continue;
        if (const ToolDecision decision = policy_.decide_tool(name); decision.allowed || decision.ask)
          return true;
      }
      return false;
    };
    return std::ranges::any_of(policy_.layers(), [&](const auto& layer) {
      return layer->role == Role::kCeiling && (std::ranges::any_of(layer->tools_allow, overlaps) ||
                                               std::ranges::any_of(layer->tools_ask, overlaps));
    });
  }

  void check_settings(const Layer& layer) {
    const LimitValues limits = limit_values(policy_.limits());
    for (std::size_t i = 0; i < limits.size(); ++i) {
      const auto& limit = layer.limits[i];
      if (!limit || limit->value == limits[i]) continue;
      warn(layer, limit->at,
           std::string(limit->value > limits[i] ? "a ceiling lowers" : "another policy raises") + " limits." +
               std::string(kLimitKeys[i].name) + " to " + format_quantity(limits[i], kLimitKeys[i].unit));
    }
    for (const auto& [module, at] : layer.preload) {
      if (std::ranges::count(policy_.python().preload, module) == 0)
        warn(layer, at, "a ceiling keeps " + module + " from being preloaded");
    }
    if (layer.screen_mode && layer.screen_mode->value != policy_.screen().mode) {
      warn_cancelled(layer, layer.screen_mode->at, "screen.mode", policy_.screen().rule);
    }
  }

  const Explainer& explainer_;
  const Policy& policy_;
  std::vector<Diagnostic> warnings_;
};

}  // namespace

std::vector<Diagnostic> lint(const Explainer& explainer) { return Linter(explainer).run(); }

}  // namespace cordon::policy
