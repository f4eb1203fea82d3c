// An errno for the guest is a return value.
#pragma once

#include <cerrno>
#include <optional>
#include <string>
#include <utility>

#include "base/error.hpp"

namespace cordon::vmm {

// A failure, of any Result.
struct Errno {
  int value;
};

// Never reaches the guest: the call did nothing, and runs again once signals are dealt with.
inline constexpr int kRestart = 513;

// A value or an errno.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Errno error) : error_(error.value) {}

  explicit operator bool() const { return value_.has_value(); }
  // 0 on success.
  int error() const { return error_; }
  // For a call that cannot fail, or whose failure changes nothing.
  void ignore_error() const {}
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  std::optional<T> value_;
  int error_ = 0;
};

// What a system call returns.
using Outcome = Result<long>;

// To and from the register that holds it.
inline long return_value(const Outcome& outcome) { return outcome ? *outcome : -outcome.error(); }
inline Outcome outcome_of(long value) {
  constexpr long kLargestErrno = 4095;
  return value < 0 && value >= -kLargestErrno ? Outcome(Errno{static_cast<int>(-value)}) : value;
}

// For a step that the cell cannot go on without. Throws Error.
template <typename T>
T expect(Result<T> result, const std::string& attempt) {
  if (result) return std::move(*result);
  errno = result.error();
  throw_errno(attempt);
}

// The value of a Result, or an early return of its errno.
#define TRY(...)                             \
  ({                                         \
    auto tried = (__VA_ARGS__);              \
    if (!tried) return Errno{tried.error()}; \
    std::move(*tried);                       \
  })

}  // namespace cordon::vmm
