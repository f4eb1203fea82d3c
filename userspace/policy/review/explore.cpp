#include "userspace/policy/review/explore.hpp"

#include <algorithm>
#include <set>

namespace cordon::policy {
namespace {

constexpr unsigned kMaxPairs = 1 << 21;

// Keeps the search to paths with no empty name, "." or "..".
enum PathShape : unsigned { kWhole, kAfterSlash, kOneDot, kTwoDots, kMalformed };

PathShape shape_after(PathShape shape, char byte) {
  if (byte == '/') return shape == kWhole ? kAfterSlash : kMalformed;
  if (byte == '.' && shape == kAfterSlash) return kOneDot;
  return byte == '.' && shape == kOneDot ? kTwoDots : kWhole;
}

// Every byte that either automaton names and, first, one that stands for the rest.
std::string alphabet_of(const Walker& left, const Walker& right) {
  const std::string named = left.bytes + right.bytes + "/.";
  std::string others = "xqzjXQZ0123456789_~";
  for (int byte = 1; byte < 256; ++byte) others += static_cast<char>(byte);
  const std::set<char> distinct(named.begin(), named.end());
  return others.substr(std::min(others.find_first_not_of(named), others.size()), 1)
      .append(distinct.begin(), distinct.end());
}

}  // namespace

Walker Walker::over(const Compiled& compiled, bool is_private) {
  const cordon_tables tables = compiled.tables();
  Walker walker{cordon_start(&tables, is_private),
                [tables](unsigned state, unsigned char byte) { return cordon_step(&tables, state, byte); }};
  for (int byte = 1; byte < 256; ++byte) {
    if (compiled.words[CORDON_BYTE_CLASSES + byte]) walker.bytes += static_cast<char>(byte);
  }
  return walker;
}

Walker Walker::over(const Automaton& automaton) {
  Walker walker{automaton.starts.front(),
                [&automaton](unsigned state, unsigned char byte) { return automaton.step(state, byte); }};
  for (const Automaton::Edge& edge : automaton.edges) walker.bytes += static_cast<char>(edge.byte);
  return walker;
}

void explore(const Walker& left, const Walker& right, bool left_leads, const ExampleVisitor& visit) {
  const std::string alphabet = alphabet_of(left, right);
  Interner found;
  found.intern(std::array<unsigned, 4>{left.start, right.start, kWhole, true});
  std::vector<std::pair<unsigned, char>> reached_by(1);
  for (unsigned id = 0; id < found.size(); ++id) {
    if (found.size() > kMaxPairs) throw Error("the patterns are too many and too intricate to compare");
    const unsigned one = found[id][0];
    const unsigned other = found[id][1];
    const auto shape = static_cast<PathShape>(found[id][2]);
    const auto path = [&] {
      std::string text;
      for (unsigned at = id; at; at = reached_by[at].first) text += reached_by[at].second;
      return id ? std::string(text.rbegin(), text.rend()) : "/";
    };
    if (shape == kWhole && !visit(one, other, path)) return;
    for (const char byte : id ? std::string_view(alphabet) : "/") {
      const std::array<unsigned, 4> next{left.step(one, byte), right.step(other, byte),
                                         shape_after(shape, byte), false};
      if (next[2] == kMalformed || (!next[0] && left_leads)) continue;
      if (found.intern(next) == reached_by.size()) reached_by.emplace_back(id, byte);
    }
  }
}

std::vector<std::string> distinguishing_paths(const std::vector<Pattern>& patterns) {
  const Automaton automaton = build_automaton({patterns}, 0);
  const Walker walker = Walker::over(automaton);
  std::vector<std::string> paths;
  std::set<std::pair<unsigned, bool>> seen;  // the root gets a place of its own, since it is no name
  explore(walker, walker, false, [&](unsigned state, unsigned, const auto& path) {
    if (seen.emplace(automaton.states[state].marks, paths.empty()).second) paths.push_back(path());
    return true;
  });
  return paths;
}

}  // namespace cordon::policy
