// Searches two automata at once for example paths.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "userspace/policy/automaton.hpp"
#include "userspace/policy/compile.hpp"

namespace cordon::policy {

// A path automaton whose state 0 is a dead end. It refers to what it was made from.
struct Walker {
  unsigned start = 0;
  std::function<unsigned(unsigned state, unsigned char byte)> step;
  std::string bytes;  // it treats all others alike

  static Walker over(const Compiled& compiled, bool is_private);
  static Walker over(const Automaton& automaton);
};

// Return false to stop. `path` builds the example.
using ExampleVisitor =
    std::function<bool(unsigned left, unsigned right, const std::function<std::string()>& path)>;

// Visits each pair of states in which some normal path ends, shortest paths first. With `left_leads`, only
// while `left` is alive. Throws Error if there are too many.
void explore(const Walker& left, const Walker& right, bool left_leads, const ExampleVisitor& visit);

// One path for each combination of marks that a path can have.
std::vector<std::string> distinguishing_paths(const std::vector<Pattern>& patterns);

}  // namespace cordon::policy
