#include "userspace/policy/review/diff.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "userspace/policy/review/explore.hpp"
#include "userspace/policy/review/label_review.hpp"
#include "userspace/policy/review/network_examples.hpp"
#include "userspace/policy/review/settings.hpp"

namespace cordon::policy {
namespace {

constexpr std::size_t kMostComparedDates = 1000;

NetworkRules network_rules_of(const Policy& one, const Policy& other) {
  NetworkRules rules;
  for (const Policy* policy : {&one, &other}) {
    for (const auto& layer : policy->layers()) {
      for (const auto& rule : layer->network_allow) rules.push_back(&rule.value);
      for (const auto& rule : layer->network_deny) rules.push_back(&rule.value);
    }
  }
  return rules;
}

bool names_workspace(const Policy& policy) {
  for (const auto& layer : policy.layers()) {
    for (const auto* list : {&layer->read, &layer->write, &layer->deny, &layer->deny_write,
                             &layer->exec_allow, &layer->exec_deny}) {
      if (std::ranges::any_of(*list, [](const auto& rule) { return !rule.value.variable.empty(); }))
        return true;
    }
  }
  return false;
}

// Stands for a home that no other rule is about.
constexpr std::string_view kAnyHome = "/~";

// Owns both policies in compiled form, and the changes found so far.
class Comparison {
 public:
  Comparison(const std::shared_ptr<const Policy>& before, const std::shared_ptr<const Policy>& after,
             const Grants& grants)
      : before_(before, grants, Purpose::kCompare), after_(after, grants, Purpose::kCompare) {}

  std::vector<Change> run() {
    compare_paths(false);
    compare_paths(true);
    compare_personal_denials(before_.policy(), after_.policy(), true);
    compare_personal_denials(after_.policy(), before_.policy(), false);
    compare_peers();
    compare_mount_bounds();
    compare_ceiling_admissions();
    compare_tools();
    std::ranges::move(label_changes(before_.policy(), after_.policy()), std::back_inserter(changes_));
    compare_settings();
    return std::move(changes_);
  }

  bool differs_in_peers_or_tools() {
    compare_peers();
    compare_tools();
    return !changes_.empty();
  }

 private:
  void compare_peers() {
    const NetworkRules rules = network_rules_of(before_.policy(), after_.policy());
    for (const Peer& peer : distinguishing_peers(rules)) {
      if (peer.address) compare_address(*peer.address, peer);
      if (peer.host) compare_host(*peer.host, peer, rules);
    }
  }

  // A home may lie under any grant, so a deny rule about it counts though no grant here reaches it.
  void compare_personal_denials(const Policy& with, const Policy& other, bool widens) {
    constexpr std::pair<LocatedList<Glob> Layer::*, Access> kDenials[] = {
        {&Layer::deny, Access::kRead},
        {&Layer::deny_write, Access::kWrite},
        {&Layer::exec_deny, Access::kExec}};
    for (const auto& layer : with.layers()) {
      for (const auto& [list, access] : kDenials) {
        for (const auto& [glob, at] : (*layer).*list) {
          if (layer->role == Role::kTrial || !glob.variable.empty() || !is_within(glob.prefix(), kAnyHome))
            continue;
          const auto covers = [&, &denied = glob](const Located<Glob>& wide) {
            return wide.value == denied ||
                   (wide.value.variable.empty() && wide.value.covers(denied.prefix()));
          };
          const auto denies_it = [&, same = list](const auto& one) {
            return one->role != Role::kTrial &&
                   (std::ranges::any_of(one->deny, covers) || std::ranges::any_of((*one).*same, covers));
          };
          if (std::ranges::any_of(other.layers(), denies_it)) continue;
          Change change{widens,         std::string(kKindNames[static_cast<int>(access)]),
                        glob.example(), "deny",
                        "not denied",   layer->rule(at)};
          if (!widens) {
            std::swap(change.before, change.after);
            std::swap(change.rule_before, change.rule_after);
          }
          const auto is_shown = [&](const Change& shown) {
            return shown.kind == change.kind && shown.example == change.example;
          };
          if (std::ranges::none_of(changes_, is_shown)) changes_.push_back(std::move(change));
        }
      }
    }
  }

  // Keeps one example for each pair of deciding rules.
  void record(Change change, const std::string& subject = {}) {
    const std::array key{change.kind,        subject,          change.before, change.after,
                         change.rule_before, change.rule_after};
    if (seen_.insert(key).second) changes_.push_back(std::move(change));
  }

  // `subject` tells apart the rules that share a line.
  void compare(const Question& example, const Explanation& was, const Explanation& now,
               const std::string& subject = {}) {
    if (was.verdict == now.verdict) return;
    record({now.verdict > was.verdict, std::string(example.kind_name()), example.target,
            std::string(was.verdict_name()), std::string(now.verdict_name()), was.rule, now.rule},
           subject);
  }

  void compare_path(const std::string& path, Access access, bool is_private,
                    const std::string& subject = {}) {
    if (decide_path(before_.compiled(), path, access, is_private).allowed ==
        decide_path(after_.compiled(), path, access, is_private).allowed) {
      return;
    }
    const Question example{static_cast<Kind>(access), is_within(path, kAnyWorkspace) ? path.substr(1) : path};
    const Explanation was = before_.explain_resolved(path, access, is_private);
    const Explanation now = after_.explain_resolved(path, access, is_private);
    // A rule applies to private files as to the host's, which needs saying only once.
    const auto is_named = [&](const std::string& rule) {
      return named_.contains({access, was.verdict, rule});
    };
    if (is_private && (is_named(was.rule) || is_named(now.rule))) return;
    compare(is_private ? Question{example.kind, path + " (in a private folder)"} : example, was, now,
            subject);
    if (!subject.empty()) note_exemplified(example, was, now);
    named_.insert({{access, was.verdict, was.rule}, {access, was.verdict, now.rule}});
  }

  // Keeps the search from adding a second example for rules that have one.
  void note_exemplified(const Question& example, const Explanation& was, const Explanation& now) {
    seen_.insert({std::string(example.kind_name()), "", std::string(was.verdict_name()),
                  std::string(now.verdict_name()), was.rule, now.rule});
  }

  // Each rule's own example reads best, and rules share states. The search then shows what they miss.
  void compare_paths(bool is_private) {
    for (const Access access : kAccesses) compare_path("/", access, is_private, "/");
    for (const Explainer* side : {&before_, &after_}) {
      for (const PathRule& rule : is_private ? side->rules().private_files : side->rules().host) {
        if (rule.effect == Effect::kAbsent || (rule.exact && rule.access == Access::kRead)) continue;
        const std::string path = rule.glob.example();
        for (const Access access : kAccesses) {
          if (access == rule.access || !rule.grants()) compare_path(path, access, is_private, path);
        }
      }
    }
    const cordon_tables old_tables = before_.compiled().tables();
    const cordon_tables new_tables = after_.compiled().tables();
    explore(Walker::over(before_.compiled(), is_private), Walker::over(after_.compiled(), is_private), false,
            [&](unsigned old_state, unsigned new_state, const auto& path) {
              for (const Access access : kAccesses) {
                if (cordon_decide_path(&old_tables, old_state, operation_for(access), 0).allowed !=
                    cordon_decide_path(&new_tables, new_state, operation_for(access), 0).allowed) {
                  compare_path(path(), access, is_private);
                }
              }
              return true;
            });
  }

  void compare_address(const Address& address, const Peer& peer) {
    const Question example{Kind::kConnect, peer.text()};
    compare(example, before_.explain(example), after_.explain(example));
    // A deny rule also stops allowed names that resolve to the address.
    const auto was = before_.policy().address_denial(address, peer.port);
    if (was && !after_.policy().address_denial(address, peer.port) && after_.policy().has_host_rules()) {
      compare({Kind::kConnect, example.target + " (through an allowed name)"}, {Verdict::kDeny, *was},
              {Verdict::kAllow, ""});
    }
  }

  void compare_host(const HostName& host, const Peer& peer, const NetworkRules& rules) {
    const HostDecision was = before_.policy().decide_host(host, peer.port);
    const HostDecision now = after_.policy().decide_host(host, peer.port);
    compare({Kind::kConnect, peer.text()}, explain_decision(was), explain_decision(now), host.text());
    if (!was.allowed || !now.allowed || (!was.inspect && !now.inspect)) return;
    compare({Kind::kConnect, peer.text() + " (with any protocol)"},
            {was.inspect ? Verdict::kDeny : Verdict::kAllow, was.rule},
            {now.inspect ? Verdict::kDeny : Verdict::kAllow, now.rule}, host.text());
    for (const auto& [method, path] : distinguishing_requests(rules_for(rules, peer))) {
      compare_request(host, peer.port, method, path);
    }
  }

  void compare_request(const HostName& host, std::uint16_t port, const std::string& method,
                       const std::string& path) {
    const std::string origin = " https://" + host.text() + (port == 443 ? "" : ":" + std::to_string(port));
    const RequestDecision was = before_.policy().decide_request(host, port, method, path);
    const RequestDecision now = after_.policy().decide_request(host, port, method, path);
    const Question example{Kind::kRequest, method + origin + path};
    compare(example, explain_decision(was), explain_decision(now), method + origin);
    if (!was.allowed || !now.allowed || was.secrets == now.secrets) return;
    const auto is_new = [&](const Secret& secret) { return std::ranges::count(was.secrets, secret) == 0; };
    record({std::ranges::any_of(now.secrets, is_new), "request", example.target, describe(was.secrets),
            describe(now.secrets), was.rule, now.rule},
           origin);
  }

  static std::string describe(const std::vector<Secret>& secrets) {
    std::string text;
    for (const Secret& secret : secrets)
      text += (text.empty() ? "" : ", ") + secret.header + " from " + secret.file;
    return text.empty() ? "no secret" : text;
  }

  // A ceiling's `mounts` refuses whole policies, so it leaves no mark on the tables.
  void compare_mount_bounds() {
    std::vector<MountRule> examples{{"/", "", true}};
    for (const Explainer* side : {&before_, &after_}) {
      for (const auto& layer : side->policy().layers()) {
        if (layer->role != Role::kCeiling) continue;
        for (const auto& bound : layer->mounts) examples.push_back(bound.value);
      }
    }
    for (const MountRule& mount : examples) {
      const std::string was = mount_refusal(before_.policy(), mount);
      const std::string now = mount_refusal(after_.policy(), mount);
      if (was.empty() == now.empty()) continue;
      record({now.empty(), "mount", mount.text(), was.empty() ? "allow" : "deny",
              now.empty() ? "allow" : "deny", was, now},
             mount.text());
    }
  }

  // The rule that forbids the mount, or nothing.
  static std::string mount_refusal(const Policy& policy, const MountRule& mount) {
    const auto covers = [&](const auto& bound) { return bound.value.covers(mount); };
    for (const auto& layer : policy.layers()) {
      if (layer->role == Role::kCeiling && layer->mounts.is_set() &&
          std::ranges::none_of(layer->mounts, covers))
        return layer->rule(layer->mounts);
    }
    return {};
  }

  // A ceiling that names a secret lets policies send that file, though it denies it. One that allows
  // ${workspace} admits whichever folder a caller names.
  void compare_ceiling_admissions() {
    const auto named_by = [](const Policy& policy) {
      std::map<std::string, std::string> rules;
      for (const auto& layer : policy.layers()) {
        if (layer->role != Role::kCeiling) continue;
        for (const auto& [rule, at] : layer->network_allow) {
          if (rule.secret) rules.try_emplace("secret " + rule.secret->file, layer->rule(at));
        }
        for (const Access access : kAccesses) {
          for (const auto& [glob, at] : bound_of(*layer, access)) {
            if (!glob.variable.empty())
              rules.try_emplace(Question{static_cast<Kind>(access), glob.text()}.text(), layer->rule(at));
          }
        }
      }
      return rules;
    };
    const auto was = named_by(before_.policy());
    const auto now = named_by(after_.policy());
    for (const auto& [what, rule] : now) {
      if (!was.contains(what)) changes_.push_back({true, "setting", what, "not named", "named", "", rule});
    }
    for (const auto& [what, rule] : was) {
      if (!now.contains(what)) changes_.push_back({false, "setting", what, "named", "not named", rule, ""});
    }
  }

  void compare_tool(const std::string& name, const std::string& subject) {
    for (const bool supplied : {true, false}) {
      const Explanation was = explain_decision(before_.policy().decide_tool(name, supplied));
      const Explanation now = explain_decision(after_.policy().decide_tool(name, supplied));
      if (was.verdict == now.verdict) continue;
      const Question example{Kind::kTool, supplied ? name : name + " (unless the caller supplies it)"};
      compare(example, was, now, subject);
      return note_exemplified(example, was, now);
    }
  }

  // A tool's name is searched as a path of one name, with a byte that no pattern has in place of '/'.
  void compare_tools() {
    constexpr char kSlash = '\1';
    std::vector<std::pair<Glob, unsigned>> globs;
    unsigned mark = 0;
    for (const Explainer* side : {&before_, &after_}) {
      for (const auto& layer : side->policy().layers()) {
        std::vector lists{&layer->tools_allow, &layer->tools_ask, &layer->tools_deny};
        if (layer->expired) lists.push_back(&layer->expired->tools_ask);
        for (const auto* list : lists) {
          for (auto [pattern, at] : *list) {
            compare_tool(pattern.example(), pattern.text());
            for (std::string& piece : pattern.pieces) std::ranges::replace(piece, '/', kSlash);
            globs.emplace_back(Glob{{pattern}}, mark);
          }
          ++mark;
        }
      }
    }
    std::vector<Pattern> patterns;
    patterns.reserve(globs.size());
    for (const auto& [glob, list] : globs) patterns.push_back({&glob, list, false});
    for (const std::string& path : distinguishing_paths(patterns)) {
      std::string name = path.substr(1, path.find('/', 1) - 1);
      std::ranges::replace(name, kSlash, '/');
      if (!name.empty()) compare_tool(name, "");
    }
  }

  void compare_settings() {
    const std::vector<Setting> old_settings = settings_of(before_.policy());
    const std::vector<Setting> new_settings = settings_of(after_.policy());
    for (std::size_t i = 0; i < old_settings.size(); ++i) {
      const Setting& was = old_settings[i];
      const Setting& now = new_settings[i];
      if (was.value == now.value && was.safeguards == now.safeguards) continue;
      changes_.push_back(
          {now.is_looser_than(was), "setting", was.key, was.value, now.value, was.origin, now.origin});
    }
  }

  Explainer before_;
  Explainer after_;
  std::vector<Change> changes_;
  std::set<std::array<std::string, 6>> seen_;
  std::set<std::tuple<Access, Verdict, std::string>> named_;
};

}  // namespace

std::vector<Change> diff(const std::shared_ptr<const Policy>& before,
                         const std::shared_ptr<const Policy>& after) {
  const Grants grants{.workspace = names_workspace(*before) || names_workspace(*after) ? kAnyWorkspace : ""};
  const std::string user(kUserVariable);
  std::vector<Account> callers{{user, std::string(kAnyHome)}};
  if (before->is_personal() || after->is_personal()) callers.push_back({user, "/home/" + user});
  const Time today = before->occasion().time;
  std::set<Time> dates{today};
  for (const Policy* policy : {before.get(), after.get()}) {
    for (const auto& layer : policy->layers()) {
      for (const Expiry& expiry : layer->as_written().expiries()) dates.insert(std::max(today, expiry.time));
    }
  }
  if (dates.size() > kMostComparedDates) throw Error("the grants expire on more than 1000 different dates");

  std::vector<Change> changes;
  std::set<std::array<std::string, 4>> seen;
  for (const Time date : dates) {
    for (const Account& caller : callers) {
      const Occasion occasion{.account = caller, .time = date};
      const auto seen_earlier = seen;
      for (Change& change : Comparison(before->on(occasion), after->on(occasion), grants).run()) {
        if (const std::size_t home = change.example.find(caller.home);
            home == 0 || (home != std::string::npos && change.example[home - 1] == ' '))
          change.example.replace(home, caller.home.size(), kHomeVariable);
        const std::array<std::string, 4> key{change.kind, change.example,
                                             change.widens ? change.before : change.after,
                                             change.widens ? "wider" : "narrower"};
        if (seen_earlier.contains(key)) continue;
        seen.insert(key);
        if (date != today) change.from = date;
        changes.push_back(std::move(change));
      }
    }
  }
  std::ranges::stable_sort(changes, std::greater(), &Change::widens);
  return changes;
}

bool keeps_access(const Compiled& held, const std::shared_ptr<const Policy>& later) try {
  // The tables that are in use, since the host's links may have changed since they were made.
  const auto fresh = compile(later, held.grants);
  const auto mount = [](const vmm::Mount& of) { return std::tie(of.host, of.guest, of.writable); };
  bool keeps = std::ranges::equal(held.mounts, fresh->mounts, {}, mount, mount);
  const cordon_tables old_tables = held.tables();
  const cordon_tables new_tables = fresh->tables();
  for (const bool is_private : {false, true}) {
    explore(Walker::over(held, is_private), Walker::over(*fresh, is_private), true,
            [&](unsigned old_state, unsigned new_state, const auto&) {
              for (const Access access : kAccesses) {
                keeps =
                    keeps && (!cordon_decide_path(&old_tables, old_state, operation_for(access), 0).allowed ||
                              cordon_decide_path(&new_tables, new_state, operation_for(access), 0).allowed);
              }
              return keeps;
            });
  }
  return keeps && !Comparison(held.policy, later, {}).differs_in_peers_or_tools();
} catch (const Error&) {
  return false;  // it now forbids a folder or program of the request's
}

std::shared_ptr<const Policy> with_widest_policy(const Policy& ceilings, const Policy& others) {
  Layer widest{.name = "any policy"};
  widest.write.push_back({});
  widest.exec_allow.push_back({});
  widest.tools_allow.push_back({Wildcard::parse("*")});
  for (std::size_t key = 0; key < kLimitKeys.size(); ++key) widest.limits[key] = {kLimitKeys[key].most};
  for (auto* list : {&widest.screen_imports, &widest.screen_builtins, &widest.screen_methods})
    list->at = {1, 1};
  const auto allow = [&](std::optional<Cidr> cidr, std::optional<HostPattern> host) {
    widest.network_allow.push_back({{cidr, std::move(host), {PortRange()}}});
  };
  for (const char* everywhere : {"0.0.0.0/0", "::/0"}) allow(Cidr::parse(everywhere), {});
  allow({}, HostPattern{"other.example"});
  for (const NetworkRule* rule : network_rules_of(ceilings, others)) {
    if (rule->host) allow({}, rule->host);
  }
  auto layers = ceilings.layers();
  layers.push_back(std::make_shared<const Layer>(std::move(widest)));
  return std::make_shared<const Policy>(std::move(layers), ceilings.occasion());
}

}  // namespace cordon::policy
