#include "userspace/policy/automaton.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace cordon::policy {
namespace {

constexpr unsigned kMaxStates = 1 << 18;
constexpr std::size_t kMaxSubsetWork = 1 << 25;

// Node 0 stands for none.
struct TrieNode {
  enum Kind : unsigned { kPlain, kStar, kAnyDepth };
  Kind kind = kPlain;  // a star takes any byte but '/'; kAnyDepth starts a name and may skip whole names
  unsigned star = 0;   // these two children are entered without a byte
  unsigned any_depth = 0;
  std::vector<Automaton::Edge> edges;
  std::vector<unsigned> marks;
  std::vector<unsigned> lasting_marks;  // these hold whatever follows
};

// All the patterns as one nondeterministic automaton, with common beginnings shared.
class Trie {
 public:
  const TrieNode& operator[](unsigned node) const { return nodes_[node]; }

  unsigned add_node(TrieNode::Kind kind = TrieNode::kPlain) {
    if (nodes_.size() > 4 * kMaxStates) throw_too_complex();
    nodes_.push_back({kind});
    return nodes_.size() - 1;
  }

  void add(unsigned node, const Pattern& pattern) {
    bool any_depth = false;
    for (const Wildcard& name : pattern.glob->names) {
      if (name.pieces.empty()) {
        any_depth = true;
        continue;
      }
      node = after_byte(node, '/');
      if (std::exchange(any_depth, false)) node = child(node, &TrieNode::any_depth, TrieNode::kAnyDepth);
      for (const std::string& piece : name.pieces) {
        if (&piece != &name.pieces.front()) {
          // After a last star the match is certain. Saying so spares a state for each set of such patterns.
          const bool is_last = &name == &pattern.glob->names.back() && &piece == &name.pieces.back();
          if (is_last && piece.empty() && !pattern.exact)
            return nodes_[node].lasting_marks.push_back(pattern.mark);
          node = child(node, &TrieNode::star, TrieNode::kStar);
        }
        for (const char byte : piece) node = after_byte(node, byte);
      }
    }
    nodes_[node].marks.push_back(pattern.mark);
    if (pattern.exact && !any_depth) return;
    const unsigned beneath = after_byte(node, '/');
    nodes_[beneath].lasting_marks.push_back(pattern.mark);
  }

  // Shares common endings too, so that /a/**/*.log and /b/**/*.log need one copy of the states after **.
  void share_endings() {
    Interner shapes;
    std::vector<unsigned> first_of_shape;
    std::vector<unsigned> shared(nodes_.size());
    std::vector<unsigned> shape;
    for (unsigned id = nodes_.size(); --id > 0;) {
      TrieNode& node = nodes_[id];
      node.star = shared[node.star];
      node.any_depth = shared[node.any_depth];
      shape = {node.kind, node.star, node.any_depth, unsigned(node.marks.size()),
               unsigned(node.edges.size())};
      for (auto& [byte, target] : node.edges) shape.insert(shape.end(), {byte, target = shared[target]});
      shape.insert(shape.end(), node.marks.begin(), node.marks.end());
      shape.insert(shape.end(), node.lasting_marks.begin(), node.lasting_marks.end());
      const unsigned number = shapes.intern(shape);
      if (number == first_of_shape.size()) first_of_shape.push_back(id);
      shared[id] = first_of_shape[number];
    }
  }

 private:
  unsigned after_byte(unsigned node, unsigned char byte) {
    for (const auto& edge : nodes_[node].edges) {
      if (edge.byte == byte) return edge.target;
    }
    const unsigned target = add_node();
    nodes_[node].edges.push_back({byte, target});
    return target;
  }

  unsigned child(unsigned node, unsigned TrieNode::*link, TrieNode::Kind kind) {
    if (!(nodes_[node].*link)) {
      const unsigned added = add_node(kind);
      nodes_[node].*link = added;
    }
    return nodes_[node].*link;
  }

  std::vector<TrieNode> nodes_{1};
};

// The subset construction. A member of a set is a lasting mark, a node, or a node that is skipping a name.
class SubsetBuilder {
 public:
  SubsetBuilder(const Trie& trie, unsigned final_marks, std::vector<unsigned char> groups)
      : trie_(trie), final_marks_(final_marks), groups_(std::move(groups)) {}

  Automaton build(const std::vector<unsigned>& roots) {
    sets_.intern({});
    for (const unsigned root : roots) {
      next_.clear();
      enter(root, next_);
      automaton_.starts.push_back(state_for(next_));
    }
    for (unsigned state = 0; state < sets_.size(); ++state) expand(state);
    return std::move(automaton_);
  }

 private:
  static constexpr unsigned kNode = 1U << 30;
  static constexpr unsigned kSkipping = 1U << 31;

  void enter(unsigned id, std::vector<unsigned>& set) const {
    if (!id) return;
    const TrieNode& node = trie_[id];
    set.insert(set.end(), node.lasting_marks.begin(), node.lasting_marks.end());
    if (node.kind != TrieNode::kPlain || !node.edges.empty() || !node.marks.empty())
      set.push_back(kNode | id);
    enter(node.star, set);
    enter(node.any_depth, set);
  }

  static void make_set(std::vector<unsigned>& members) {
    std::sort(members.begin(), members.end());
    members.erase(std::unique(members.begin(), members.end()), members.end());
  }

  unsigned state_for(std::vector<unsigned>& set) {
    work_ += set.size();
    if (sets_.size() > kMaxStates || work_ > kMaxSubsetWork) throw_too_complex();
    make_set(set);
    if (!set.empty() && set.front() < final_marks_) set.resize(1);
    std::uint32_t seen_groups = 0;
    std::erase_if(set, [&](unsigned member) {
      if (member >= kNode || !groups_[member]) return false;
      const std::uint32_t group = 1U << groups_[member];
      return (std::exchange(seen_groups, seen_groups | group) & group) != 0;
    });
    return sets_.intern(set);
  }

  void sort_members(unsigned state) {
    for (auto* list : {&marks_, &after_slash_, &after_any_}) list->clear();
    moves_.clear();
    for (const unsigned member : sets_[state]) {
      const unsigned id = member & (kNode - 1);
      if (member < kNode) {
        for (auto* list : {&marks_, &after_slash_, &after_any_}) list->push_back(member);
      } else if (member & kSkipping) {
        after_any_.push_back(member);
        enter(id, after_slash_);
      } else {
        const TrieNode& node = trie_[id];
        marks_.insert(marks_.end(), node.marks.begin(), node.marks.end());
        if (node.kind == TrieNode::kStar) after_any_.push_back(member);
        if (node.kind == TrieNode::kAnyDepth) after_any_.push_back(kSkipping | id);
        for (const auto& edge : node.edges) {
          edge.byte == '/' ? enter(edge.target, after_slash_) : moves_.push_back(edge);
        }
      }
    }
  }

  void expand(unsigned id) {
    sort_members(id);
    make_set(marks_);
    Automaton::State state{automaton_.mark_sets.intern(marks_), state_for(after_slash_),
                           state_for(after_any_), static_cast<unsigned>(automaton_.edges.size()), 0};
    std::sort(moves_.begin(), moves_.end(), [](auto& left, auto& right) { return left.byte < right.byte; });
    for (std::size_t i = 0; i < moves_.size(); ++state.edge_count) {
      const unsigned char byte = moves_[i].byte;
      next_ = after_any_;
      while (i < moves_.size() && moves_[i].byte == byte) enter(moves_[i++].target, next_);
      automaton_.edges.push_back({byte, state_for(next_)});
    }
    automaton_.states.push_back(state);
  }

  const Trie& trie_;
  unsigned final_marks_;
  std::vector<unsigned char> groups_;  // by mark
  Automaton automaton_;
  Interner sets_;
  std::size_t work_ = 0;
  std::vector<unsigned> marks_, after_slash_, after_any_, next_;
  std::vector<Automaton::Edge> moves_;
};

template <typename Visit>
void for_each_successor(const Automaton& automaton, unsigned id, Visit visit) {
  const Automaton::State& state = automaton.states[id];
  visit(state.slash);
  visit(state.other);
  for (const auto& edge : automaton.edges_of(state)) visit(edge.target);
}

}  // namespace

unsigned& Interner::slot_for(std::span<const unsigned> list) {
  std::uint64_t hash = 0;
  for (const unsigned item : list) hash = (hash + item + 1) * 0x9e3779b97f4a7c15;
  for (std::size_t at = hash >> 32;; ++at) {
    unsigned& slot = slots_[at & (slots_.size() - 1)];
    if (!slot) return slot;
    const auto held = (*this)[slot - 1];
    if (std::equal(held.begin(), held.end(), list.begin(), list.end())) return slot;
  }
}

unsigned Interner::intern(std::span<const unsigned> list) {
  if (2 * starts_.size() > slots_.size()) {
    slots_.assign(4 * slots_.size(), 0);
    for (unsigned id = 0; id < size(); ++id) slot_for((*this)[id]) = id + 1;
  }
  unsigned& slot = slot_for(list);
  if (!slot) {
    items_.insert(items_.end(), list.begin(), list.end());
    starts_.push_back(items_.size());
    slot = size();
  }
  return slot - 1;
}

unsigned Automaton::step(unsigned state, unsigned char byte) const {
  if (byte == '/') return states[state].slash;
  for (const Edge& edge : edges_of(states[state])) {
    if (edge.byte == byte) return edge.target;
  }
  return states[state].other;
}

Automaton build_automaton(const std::vector<std::vector<Pattern>>& lists, unsigned final_marks) {
  Trie trie;
  std::vector<unsigned> roots;
  std::vector<unsigned char> groups;
  for (const auto& patterns : lists) {
    roots.push_back(trie.add_node());
    for (const Pattern& pattern : patterns) {
      trie.add(roots.back(), pattern);
      if (pattern.mark >= groups.size()) groups.resize(pattern.mark + 1);
      groups[pattern.mark] = pattern.group;
    }
  }
  trie.share_endings();
  return SubsetBuilder(trie, final_marks, std::move(groups)).build(roots);
}

std::vector<char> can_reach(const Automaton& automaton, std::vector<char> wanted) {
  // States are numbered as they were found, so a backward sweep settles nearly all of them.
  for (bool changed = true; std::exchange(changed, false);) {
    for (unsigned id = automaton.states.size(); id-- > 0;) {
      if (wanted[id]) continue;
      for_each_successor(automaton, id, [&](unsigned next) {
        if (wanted[next]) wanted[id] = changed = true;
      });
    }
  }
  return wanted;
}

// Moore's refinement, over only the states that the roots lead to.
std::vector<unsigned> equivalence_classes(const Automaton& automaton, const std::vector<unsigned>& roots,
                                          const std::vector<unsigned>& colours) {
  std::vector<unsigned> reached;
  std::vector<char> seen(automaton.states.size());
  const auto reach = [&](unsigned id) {
    if (!std::exchange(seen[id], true)) reached.push_back(id);
  };
  std::ranges::for_each(roots, reach);
  for (std::size_t done = 0; done < reached.size();) for_each_successor(automaton, reached[done++], reach);

  std::vector<unsigned> classes = colours;
  std::vector<unsigned> refined = colours;
  std::vector<unsigned> signature;
  std::size_t work = 0;
  for (unsigned count = 0;;) {
    work += reached.size();
    if (work > kMaxSubsetWork) throw_too_complex();
    Interner signatures;
    for (const unsigned id : reached) {
      const Automaton::State& state = automaton.states[id];
      signature = {classes[id], classes[state.slash], classes[state.other]};
      for (const auto& [byte, target] : automaton.edges_of(state)) {
        if (classes[target] != classes[state.other]) signature.push_back(classes[target] << 8 | byte);
      }
      refined[id] = signatures.intern(signature);
    }
    classes.swap(refined);
    if (std::exchange(count, signatures.size()) == signatures.size()) return classes;
  }
}

void throw_too_complex() {
  throw Error(
      "the path rules are past the size limit (262,144 states or 64 MiB of tables); "
      "grant folders in place of single files, and use fewer patterns that have several stars");
}

}  // namespace cordon::policy
