// The input is a glob, a newline and a path. The automaton and the glob's own matcher must agree.
#include <cstdint>
#include <cstdlib>

#include "base/error.hpp"
#include "userspace/policy/automaton.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace cordon;
  using namespace cordon::policy;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::size_t newline = input.find('\n');
  if (newline == input.npos || size > 64) return 0;
  std::string path;
  for (const std::string_view name : split_path(input.substr(newline + 1))) path.append("/").append(name);
  try {
    const Glob glob = Glob::parse(input.substr(0, newline));
    for (const bool exact : {false, true}) {
      const Automaton automaton = build_automaton({{{&glob, 0, exact}}}, 0);
      unsigned state = automaton.starts.front();
      for (const char byte : path) state = automaton.step(state, byte);
      const bool accepted = !automaton.mark_sets[automaton.states[state].marks].empty();
      if (accepted != (exact ? glob.matches(path) : glob.covers(path))) std::abort();
    }
    if (Glob::parse(glob.text()) != glob) std::abort();
  } catch (const cordon::Error&) {
    return 0;
  }
  return 0;
}
