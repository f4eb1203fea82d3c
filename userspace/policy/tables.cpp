// Gives each state of the automaton its rights, and writes the rows of bpf/matcher.h.
#include "userspace/policy/tables.hpp"

#include <algorithm>
#include <map>

#include "userspace/policy/automaton.hpp"
#include "userspace/policy/labels.hpp"

namespace cordon::policy {
namespace {

constexpr std::size_t kMaxWords = 1 << 24;

// What a match means. Grants carry no rule, so that the states beneath all of them can be the same.
struct Mark {
  Effect effect;
  Access access;
  const Layer* bounding_layer;
  unsigned rule;
  bool pins_link;  // a denial that only keeps a link in place, and lets paths pass through it
  unsigned bits;
  auto operator<=>(const Mark&) const = default;
};

struct Rating {
  unsigned rights = 0;
  std::array<unsigned, std::size(kAccesses)> rules{};
  std::array<unsigned, std::size(kAccesses)> marks{};  // labels, and the restrictions on write and on exec
};

bool is_final(const PathRule& rule) {
  return rule.effect == Effect::kDeny && rule.access == Access::kRead && !rule.is_trial();
}

// Deny rules that refuse the same thing differ only in the name that a violation cites.
unsigned char group_of(const PathRule& rule) {
  return rule.effect == Effect::kDeny ? 1 + 2 * static_cast<int>(rule.access) + rule.is_trial() : 0;
}

class Rater {
 public:
  explicit Rater(Compiled& compiled) : compiled_(compiled), granted_(rule_id(kGranted, false)) {}

  unsigned mark_for(const PathRule& rule) {
    const Mark mark{rule.effect,
                    rule.access,
                    rule.effect == Effect::kBound ? rule.layer : nullptr,
                    rule.effect == Effect::kDeny ? rule_id(rule.name, rule.is_trial()) : 0,
                    rule.effect == Effect::kDeny && rule.exact,
                    rule.bits};
    const auto [known, is_new] = mark_ids_.try_emplace(mark, marks_.size());
    if (is_new) marks_.push_back(mark);
    return known->second;
  }

  unsigned mark_count() const { return marks_.size(); }

  Rating rate(std::span<const unsigned> mark_ids) {
    matched_.clear();
    for (const unsigned id : mark_ids) matched_.push_back(marks_[id]);
    Rating rating;
    for (const Access access : kAccesses) {
      unsigned& rule = rating.rules[static_cast<int>(access)];
      const auto refused = refusal(access, false);
      if (denial(access, !refused, true)) rating.rights |= CORDON_DENIES_READ << static_cast<int>(access);
      if (refused) {
        rule = *refused;
        continue;
      }
      rating.rights |= CORDON_MAY_READ << static_cast<int>(access);
      const auto trial = refusal(access, true);
      rule = trial.value_or(granted_);
      const bool recorded = compiled_.policy->recording().allowed_access && !has(Effect::kRuntime, access);
      if (trial || recorded) rating.rights |= CORDON_WATCH;
    }
    for (const Mark& mark : matched_) rating.marks.at(static_cast<int>(mark.access)) |= mark.bits;
    if (has(Effect::kUnrestricted, Access::kRead)) rating.marks = {};
    if (has(Effect::kNoLink, Access::kRead)) rating.rights |= CORDON_NO_LINK;
    if (has(Effect::kAbsent, Access::kRead) && !(rating.rights & CORDON_MAY_READ) &&
        !denial(Access::kRead, false)) {
      rating.rights |= CORDON_ABSENT;
    }
    return rating;
  }

 private:
  unsigned rule_id(const std::string& name, bool trial) {
    const auto [known, is_new] = rule_ids_.try_emplace({name, trial}, compiled_.rules.size());
    if (is_new) compiled_.rules.push_back({name, trial});
    return known->second;
  }

  // Write and exec include read.
  bool has(Effect effect, Access access, const Layer* layer = nullptr) const {
    return std::ranges::any_of(matched_, [&](const Mark& mark) {
      return mark.effect == effect && mark.bounding_layer == layer &&
             (mark.access == access || access == Access::kRead);
    });
  }

  std::optional<unsigned> denial(Access access, bool trial, bool on_the_way = false) const {
    for (const Mark& mark : matched_) {
      if (mark.effect != Effect::kDeny || compiled_.is_trial(mark.rule) != trial) continue;
      if (on_the_way && mark.pins_link) continue;
      if (mark.access == access || mark.access == Access::kRead) return mark.rule;
    }
    return std::nullopt;
  }

  // The rule that refuses the access, among the enforced layers or among the trials.
  std::optional<unsigned> refusal(Access access, bool trial) {
    if (const auto denied = denial(access, trial)) return denied;
    if (has(Effect::kRuntime, access)) return std::nullopt;
    if (!has(Effect::kGrant, access)) return CORDON_RULE_DEFAULT_DENY;
    for (const auto& layer : compiled_.policy->layers()) {
      if (layer->role != (trial ? Role::kTrial : Role::kCeiling)) continue;
      for (const Access needed : {access, Access::kRead}) {
        const LocatedList<Glob>& bound = bound_of(*layer, needed);
        if (!bound.is_set() || has(Effect::kRuntime, needed) || has(Effect::kBound, needed, layer.get()))
          continue;
        return rule_id(layer->rule(bound), trial);
      }
    }
    return std::nullopt;
  }

  Compiled& compiled_;
  std::map<std::pair<std::string, bool>, unsigned> rule_ids_;
  unsigned granted_;
  std::map<Mark, unsigned> mark_ids_;
  std::vector<Mark> marks_;
  std::vector<Mark> matched_;
};

Automaton automaton_for(const PathRules& rules, Rater& rater) {
  for (const PathRule& rule : rules.host) {
    if (is_final(rule)) rater.mark_for(rule);
  }
  const unsigned final_marks = rater.mark_count();
  std::vector<std::vector<Pattern>> lists;
  for (const auto* list : {&rules.host, &rules.private_files}) {
    auto& patterns = lists.emplace_back();
    for (const PathRule& rule : *list)
      patterns.push_back({&rule.glob, rater.mark_for(rule), rule.exact, group_of(rule)});
  }
  return build_automaton(lists, final_marks);
}

// Column 0 is for the bytes that no rule names, and column 1 for '/'. Returns the number of columns.
unsigned assign_columns(const Automaton& automaton, std::span<unsigned> columns) {
  unsigned count = 2;
  columns['/'] = 1;
  for (const Automaton::Edge& edge : automaton.edges) {
    if (!columns[edge.byte]) columns[edge.byte] = count++;
  }
  return count;
}

void write_rows(const Automaton& automaton, const std::vector<Rating>& ratings,
                std::vector<unsigned>& words) {
  const std::size_t count = automaton.states.size();
  std::vector<char> readable(count);
  std::vector<unsigned> file_rights(count);
  std::vector<unsigned> beneath_writable;
  for (unsigned id = 0; id < count; ++id) {
    file_rights[id] = ratings[automaton.states[id].marks].rights & (CORDON_MAY_READ | CORDON_MAY_WRITE);
    readable[id] = file_rights[id] != 0;
    if (file_rights[id] & CORDON_MAY_WRITE) beneath_writable.push_back(automaton.states[id].slash);
  }
  // Moving a folder must no more change the marks beneath it than the rights.
  std::map<std::pair<unsigned, unsigned>, unsigned> mark_ids;
  for (unsigned id = 0; id < count; ++id) {
    const auto [labels, on_write, on_exec] = ratings[automaton.states[id].marks].marks;
    if (file_rights[id] && (labels | on_write))
      file_rights[id] |= mark_ids.try_emplace({labels, on_write}, (mark_ids.size() + 1) << 2).first->second;
  }
  const std::vector<char> leads = can_reach(automaton, std::move(readable));
  const std::vector<unsigned> subtrees = equivalence_classes(automaton, beneath_writable, file_rights);

  const std::size_t width =
      CORDON_ROW_NEXT + assign_columns(automaton, std::span(words).subspan(CORDON_BYTE_CLASSES));
  if (count * width > kMaxWords) throw_too_complex();
  const std::size_t first_row = words.size();
  const auto row_of = [&](unsigned id) -> unsigned { return id ? first_row + (id - 1) * width : 0; };
  words[CORDON_HOST_START] = row_of(automaton.starts[0]);
  words[CORDON_PRIVATE_START] = row_of(automaton.starts[1]);
  words.reserve(first_row + count * width);
  for (unsigned id = 1; id < count; ++id) {
    const Automaton::State& state = automaton.states[id];
    const Rating& rating = ratings[state.marks];
    words.insert(words.end(), width, row_of(state.other));
    unsigned* row = &words[row_of(id)];
    row[CORDON_ROW_RIGHTS] = rating.rights | (leads[state.slash] ? CORDON_LEADS_TO_GRANT : 0);
    row[CORDON_ROW_SUBTREE] = rating.rights & CORDON_MAY_WRITE ? 1 + subtrees[state.slash] : count + 1 + id;
    std::ranges::copy(rating.rules, row + CORDON_ROW_READ_RULE);
    std::ranges::copy(rating.marks, row + CORDON_ROW_LABELS);
    row[CORDON_ROW_NEXT + 1] = row_of(state.slash);
    for (const auto& [byte, target] : automaton.edges_of(state)) {
      row[CORDON_ROW_NEXT + words[CORDON_BYTE_CLASSES + byte]] = row_of(target);
    }
  }
}

}  // namespace

Compiled build_tables(std::shared_ptr<const Policy> policy, const PathRules& rules) {
  Compiled compiled{.policy = std::move(policy), .mounts = rules.mounts};
  compiled.rules = compiled.policy->range_rules();
  compiled.words = compiled.policy->range_words();
  compiled.words.insert(compiled.words.begin() + CORDON_BYTE_CLASSES,
                        CORDON_HEADER_WORDS - CORDON_BYTE_CLASSES, 0);
  compiled.words[CORDON_RANGES] = CORDON_HEADER_WORDS;

  Rater rater(compiled);
  const Automaton automaton = automaton_for(rules, rater);
  std::vector<Rating> ratings;
  ratings.reserve(automaton.mark_sets.size());
  for (unsigned set = 0; set < automaton.mark_sets.size(); ++set)
    ratings.push_back(rater.rate(automaton.mark_sets[set]));
  write_rows(automaton, ratings, compiled.words);
  compiled.policy->labels().append_table(compiled.words, compiled.rules);
  return compiled;
}

std::optional<std::string> unmet_demand(const Compiled& compiled, const PathRules& rules) {
  for (const Demand& demand : rules.demands) {
    const cordon_verdict verdict = decide_path(compiled, demand.path, demand.access);
    if (verdict.allowed) continue;
    const std::string& rule = compiled.rule_name(verdict.rule);
    return "cannot use " + demand.what + ": " +
           (rule == kProtected ? "Cordon keeps its own files there" : rule + " forbids it");
  }
  return std::nullopt;
}

cordon_operation operation_for(Access access) {
  return access == Access::kRead    ? CORDON_OP_READ
         : access == Access::kWrite ? CORDON_OP_WRITE
                                    : CORDON_OP_EXEC;
}

cordon_verdict decide_path(const Compiled& compiled, std::string_view path, Access access, bool is_private) {
  const cordon_tables tables = compiled.tables();
  return cordon_decide_path(&tables, cordon_walk(&tables, cordon_start(&tables, is_private), path),
                            operation_for(access), 0);
}

}  // namespace cordon::policy
