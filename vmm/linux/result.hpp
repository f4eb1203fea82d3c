// An errno for the guest is a return value.
#pragma once

#include <cerrno>
#include <optional>
#include <utility>

namespace cordon::vmm {

struct Errno {
  int value;
};

// Never reaches the guest: the call did nothing, and runs again once signals are dealt with.
inline constexpr int kRestart = 513;

template <typename T>
class Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Errno error) : error_(error.value) {}

  explicit operator bool() const { return value_.has_value(); }
  // 0 on success.
  int error() const { return error_; }
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return &*value_; }

 private:
  std::optional<T> value_;
  int error_ = 0;
};

// What a system call returns.
using Outcome = Result<long>;

// The value of a Result, or an early return of its errno.
#define TRY(...)                             \
  ({                                         \
    auto tried = (__VA_ARGS__);              \
    if (!tried) return Errno{tried.error()}; \
    std::move(*tried);                       \
  })

}  // namespace cordon::vmm
