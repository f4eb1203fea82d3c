#pragma once

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

namespace cordon {

// A failure for a person to read: what was tried, why it failed and, where known, what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws "cannot <attempt>: <errno text>; <remedy>".
[[noreturn]] inline void throw_errno(std::string_view attempt, std::string_view remedy = {}) {
  const std::string cause = std::strerror(errno);
  std::string message = "cannot " + std::string(attempt) + ": " + cause;
  if (!remedy.empty()) message.append("; ").append(remedy);
  throw Error(message);
}

// Passes on the result of a libc call, or throws if it is negative.
template <typename Result>
Result check(Result result, std::string_view attempt, std::string_view remedy = {}) {
  if (result < 0) throw_errno(attempt, remedy);
  return result;
}

}  // namespace cordon
