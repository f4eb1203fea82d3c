#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cordon::hook {

// Words as a POSIX shell, bash and zsh all read them back.
std::string shell_words(const std::vector<std::string>& words);

// An alias could end a list of commands that is not meant to run. How a host's line is kept safe from that:
enum class AliasGuard {
  kNone,    // its shell has none
  kQuotes,  // its rules see through the quotes around a command's name
  kExec,    // its shell is not needed afterwards, so the list comes after an exec
};

// A host holds its deny and ask rules against a command only after a hook has rewritten it to `line`. So this
// adds the simple commands of `script` for those rules to find, as in `false && git push && make; LINE`. It
// reads a script only roughly, but quotes each word anew, so that none of them can run. Throws Error.
std::string with_outline(const std::string& line, std::string_view script, AliasGuard guard);

}  // namespace cordon::hook
