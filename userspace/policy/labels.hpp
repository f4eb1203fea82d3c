// The labels and restrictions of all of a policy's layers together.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bpf/labels.h"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {

// A bit for each of one policy's labels.
using LabelSet = unsigned;

// Why a call's arguments do not escape a restriction, by its place in LabelRules::restrictions().
using Objections = std::map<std::size_t, std::string>;

// A restriction, with its place among the others.
struct ActiveRestriction {
  bool is_trial() const { return layer->role == Role::kTrial; }
  bool binds(LabelSet held) const { return (after & ~held) == 0; }

  const Restriction* written;
  const Layer* layer;
  std::string name;  // as a violation cites it
  LabelSet after = 0;
  unsigned bit = 0;  // in the tables; 0 if it is about tools alone
};

// What the restrictions say of one tool call.
struct ToolRuling {
  const ActiveRestriction* enforced = nullptr;  // one that denies, or else one that asks
  std::string objection;                        // to the arguments, if `enforced` tests them
  const ActiveRestriction* trial = nullptr;
};

// It never changes, so any thread may use it. The layers must outlive it.
class LabelRules {
 public:
  LabelRules(const std::vector<std::shared_ptr<const Layer>>& layers, std::vector<Diagnostic>& errors);

  bool empty() const { return names_.empty() && restrictions_.empty(); }
  // Whether a file, program or address has marks.
  bool is_in_tables() const { return is_in_tables_; }
  const std::vector<ActiveRestriction>& restrictions() const { return restrictions_; }

  // What holding a label of this name comes to. 0 if the policy has none such.
  LabelSet named(std::string_view name) const;
  std::vector<std::string> names(LabelSet labels) const;
  // What one of `layer`'s [[labels]] gives.
  LabelSet given_by(const Layer& layer, const LabelRule& rule) const;

  LabelSet of_tool(std::string_view tool) const;
  cordon_marks of_host(const HostName& host) const;

  // The slow part of a ruling, which does not depend on the labels.
  Objections test_arguments(std::string_view tool, const Json& arguments) const;
  ToolRuling rule_on(std::string_view tool, LabelSet held, const Objections& objections) const;

  // Adds the table of bpf/labels.h, and the names of its rules.
  void append_table(std::vector<unsigned>& words, std::vector<RuleName>& rules) const;

 private:
  struct Source {
    const LabelRule* written;
    LabelSet labels;
  };

  LabelSet bit_of(std::string_view name) const;
  LabelSet as_seen_by(const Layer& layer, const std::string& name) const;
  void add_restrictions(const Layer& layer, LabelSet enforced, std::vector<Diagnostic>& errors);
  std::vector<unsigned> peer_words() const;

  std::vector<std::string> names_;  // by bit
  std::vector<Source> sources_;
  std::vector<ActiveRestriction> restrictions_;
  unsigned restrictions_in_tables_ = 0;
  bool is_in_tables_ = false;
};

}  // namespace cordon::policy
