#include "userspace/policy/labels.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "userspace/common/text.hpp"

namespace cordon::policy {
namespace {

constexpr std::size_t kLongestShownTest = 300;

template <typename List, typename Subject>
bool any_matches(const List& patterns, const Subject& subject) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return pattern.value.matches(subject); });
}

std::string trial_name(std::string_view name) { return std::string(kTrialLabelPrefix).append(name); }

// The prefixes by which a program reaches a peer without the broker. Linux takes the unspecified address for
// loopback.
std::vector<Cidr> prefixes_of(const PeerPattern& peer) {
  std::vector<Cidr> prefixes;
  if (peer.cidr) prefixes.push_back(*peer.cidr);
  for (const auto& [loopback, unspecified] : {std::pair("127.0.0.1", "0.0.0.0"), std::pair("::1", "::")}) {
    if (peer.text() == "localhost" || peer.matches(Cidr::parse(loopback).first))
      prefixes.insert(prefixes.end(), {Cidr::parse(loopback), Cidr::parse(unspecified)});
  }
  return prefixes;
}

}  // namespace

// A report-only ceiling must change no verdict. So where it gives a label that is enforced too, it gives one
// of its own instead, which only report-only restrictions heed. The enforced label brings that one with it.
LabelRules::LabelRules(const std::vector<std::shared_ptr<const Layer>>& layers,
                       std::vector<Diagnostic>& errors) {
  std::set<std::string> enforced, all;
  for (const bool trials : {false, true}) {
    for (const auto& layer : layers) {
      if ((layer->role == Role::kTrial) != trials) continue;
      for (const auto& [rule, at] : layer->labels) {
        all.insert(trials && enforced.contains(rule.name) ? trial_name(rule.name) : rule.name);
        if (!trials) enforced.insert(rule.name);
        if (all.size() <= CORDON_MAX_LABELS) continue;
        errors.push_back(layer->diagnostic(at, "the policy and its ceilings have more than 32 labels"));
        return;
      }
    }
  }
  names_.assign(all.begin(), all.end());
  LabelSet enforced_bits = 0;
  for (const std::string& name : enforced) enforced_bits |= bit_of(name);
  for (const auto& layer : layers) {
    for (const auto& [rule, at] : layer->labels) {
      sources_.push_back({&rule, given_by(*layer, rule)});
      is_in_tables_ |= !rule.files.empty();
    }
    add_restrictions(*layer, enforced_bits, errors);
  }
  const std::size_t peers = peer_words().size() / CORDON_PEER_WORDS;
  if (peers > CORDON_MAX_MARKED_PEERS)
    errors.push_back({.message = "labels and restrictions name more than 1024 addresses",
                      .suggestion = "use wider prefixes"});
  is_in_tables_ |= peers > 0 || restrictions_in_tables_ > 0;
}

void LabelRules::add_restrictions(const Layer& layer, LabelSet enforced, std::vector<Diagnostic>& errors) {
  for (const auto& [rule, at] : layer.restrictions) {
    ActiveRestriction active{&rule, &layer, rule.id.empty() ? layer.rule(at) : rule.id};
    for (const auto& [name, named_at] : rule.after) {
      const LabelSet label = as_seen_by(layer, name) & (active.is_trial() ? ~0U : enforced);
      // A misspelt name would leave the restriction idle for ever.
      if (!label) {
        errors.push_back(layer.diagnostic(named_at, "no [[labels]] has the name " + name,
                                          "add one; a name is enough if only requests give the label"));
      }
      active.after |= label;
    }
    if (rule.is_in_tables()) {
      if (restrictions_in_tables_ == CORDON_MAX_RESTRICTIONS)
        return errors.push_back(
            layer.diagnostic(at, "more than 32 restrictions have network, write or exec"));
      active.bit = 1U << restrictions_in_tables_++;
    }
    restrictions_.push_back(std::move(active));
  }
}

LabelSet LabelRules::bit_of(std::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  return found == names_.end() ? 0 : 1U << (found - names_.begin());
}

LabelSet LabelRules::as_seen_by(const Layer& layer, const std::string& name) const {
  const LabelSet own = layer.role == Role::kTrial ? bit_of(trial_name(name)) : 0;
  return own ? own : bit_of(name);
}

LabelSet LabelRules::named(std::string_view name) const { return bit_of(name) | bit_of(trial_name(name)); }

std::vector<std::string> LabelRules::names(LabelSet labels) const {
  std::vector<std::string> listed;
  for (const std::string& name : names_) {
    const bool is_implied =
        name.starts_with(kTrialLabelPrefix) && labels & bit_of(name.substr(kTrialLabelPrefix.size()));
    if (labels & bit_of(name) && !is_implied) listed.push_back(name);
  }
  return listed;
}

LabelSet LabelRules::given_by(const Layer& layer, const LabelRule& rule) const {
  return layer.role == Role::kTrial ? as_seen_by(layer, rule.name) : named(rule.name);
}

LabelSet LabelRules::of_tool(std::string_view tool) const {
  LabelSet labels = 0;
  for (const Source& source : sources_)
    labels |= any_matches(source.written->tools, tool) ? source.labels : 0;
  return labels;
}

cordon_marks LabelRules::of_host(const HostName& host) const {
  cordon_marks marks{};
  for (const Source& source : sources_)
    marks.labels |= any_matches(source.written->hosts, host) ? source.labels : 0;
  for (const ActiveRestriction& rule : restrictions_) {
    if (rule.written->network && !any_matches(rule.written->network_except, host))
      marks.restrictions |= rule.bit;
  }
  return marks;
}

Objections LabelRules::test_arguments(std::string_view tool, const Json& arguments) const {
  Objections objections;
  for (std::size_t i = 0; i < restrictions_.size(); ++i) {
    const Restriction& rule = *restrictions_[i].written;
    if (!any_matches(rule.tools, tool)) continue;
    const auto failed =
        std::ranges::find_if(rule.unless, [&](const ArgumentTest& test) { return !test.passes(arguments); });
    if (failed != rule.unless.end())
      objections[i] =
          "the argument `" + failed->argument + "` fails " + shorten(failed->text(), kLongestShownTest);
  }
  return objections;
}

ToolRuling LabelRules::rule_on(std::string_view tool, LabelSet held, const Objections& objections) const {
  ToolRuling ruling;
  for (std::size_t i = 0; i < restrictions_.size(); ++i) {
    const ActiveRestriction& rule = restrictions_[i];
    if (!rule.binds(held) || !any_matches(rule.written->tools, tool)) continue;
    const auto objection = objections.find(i);
    if (!rule.written->unless.empty() && objection == objections.end()) continue;
    if (rule.is_trial()) {
      if (!ruling.trial) ruling.trial = &rule;
    } else if (!ruling.enforced || (ruling.enforced->written->asks && !rule.written->asks)) {
      ruling.enforced = &rule;
      ruling.objection = objection == objections.end() ? "" : objection->second;
    }
  }
  return ruling;
}

std::vector<unsigned> LabelRules::peer_words() const {
  std::vector<unsigned> words;
  const auto add = [&](const LocatedList<PeerPattern>& peers, LabelSet labels, unsigned excepted) {
    for (const auto& peer : peers) {
      for (const Cidr& cidr : prefixes_of(peer.value)) {
        for (const Address& address : {cidr.first, cidr.mask()})
          std::ranges::copy(std::bit_cast<std::array<unsigned, 4>>(address.bytes), std::back_inserter(words));
        words.insert(words.end(), {cidr.first.is_ipv4(), labels, excepted});
      }
    }
  };
  for (const Source& source : sources_) add(source.written->hosts, source.labels, 0);
  for (const ActiveRestriction& rule : restrictions_) add(rule.written->network_except, 0, rule.bit);
  return words;
}

void LabelRules::append_table(std::vector<unsigned>& words, std::vector<RuleName>& rules) const {
  if (!is_in_tables_) return;
  const std::vector<unsigned> peers = peer_words();
  std::vector<unsigned> table(CORDON_LABELS_PEERS);
  table[CORDON_LABELS_RESTRICTION_COUNT] = restrictions_in_tables_;
  table[CORDON_LABELS_FIRST_RULE] = rules.size();
  table[CORDON_LABELS_PEER_COUNT] = peers.size() / CORDON_PEER_WORDS;
  for (const ActiveRestriction& rule : restrictions_) {
    if (!rule.bit) continue;
    table[CORDON_LABELS_AFTER + std::countr_zero(rule.bit)] = rule.after;
    if (rule.is_trial()) table[CORDON_LABELS_TRIALS] |= rule.bit;
    if (rule.written->network) table[CORDON_LABELS_NETWORK] |= rule.bit;
    rules.push_back({.name = rule.name, .trial = rule.is_trial()});
    rules.push_back({.name = rule.name, .trial = rule.is_trial(), .withholds_label = true});
  }
  words[CORDON_LABEL_TABLE] = words.size();
  words.insert(words.end(), table.begin(), table.end());
  words.insert(words.end(), peers.begin(), peers.end());
}

}  // namespace cordon::policy
