// Builds one deterministic automaton from many globs.
#pragma once

#include <span>
#include <vector>

#include "userspace/policy/glob.hpp"

namespace cordon::policy {

// Numbers each distinct list of numbers, from 0.
class Interner {
 public:
  unsigned intern(std::span<const unsigned> list);
  // Valid until the next intern().
  std::span<const unsigned> operator[](unsigned id) const {
    return {items_.data() + starts_[id], items_.data() + starts_[id + 1]};
  }
  unsigned size() const { return starts_.size() - 1; }

 private:
  unsigned& slot_for(std::span<const unsigned> list);

  std::vector<unsigned> items_;
  std::vector<unsigned> starts_{0};
  std::vector<unsigned> slots_ = std::vector<unsigned>(64);  // an id plus 1, or 0
};

struct Pattern {
  const Glob* glob;
  unsigned mark;
  bool exact;  // it does not cover what lies beneath a match
  // Of the marks of one group, from 1 to 31, one is enough: else n patterns with ** need 2^n states.
  unsigned char group = 0;
};

struct Automaton {
  struct Edge {
    unsigned char byte;
    unsigned target;
  };
  struct State {
    unsigned marks;  // in mark_sets: those of the patterns that match here
    unsigned slash;  // the next state after '/'
    unsigned other;  // after a byte that has no edge
    unsigned first_edge;
    unsigned edge_count;
  };

  std::vector<State> states;  // state 0 is the dead end
  std::vector<Edge> edges;
  std::vector<unsigned> starts;
  Interner mark_sets;

  unsigned step(unsigned state, unsigned char byte) const;
  std::span<const Edge> edges_of(const State& state) const {
    return {edges.data() + state.first_edge, state.edge_count};
  }
};

// Gives one start state for each list of patterns. Beneath a match for a mark below `final_marks`, no other
// mark counts, which keeps deny rules from multiplying states. Throws Error if the automaton grows too large.
Automaton build_automaton(const std::vector<std::vector<Pattern>>& lists, unsigned final_marks);

// For each state: whether some path from it ends in a state that is `wanted`.
std::vector<char> can_reach(const Automaton& automaton, std::vector<char> wanted);

// Gives two of `roots` the same number if every path from them ends in the same colour.
std::vector<unsigned> equivalence_classes(const Automaton& automaton, const std::vector<unsigned>& roots,
                                          const std::vector<unsigned>& colours);

[[noreturn]] void throw_too_complex();

}  // namespace cordon::policy
