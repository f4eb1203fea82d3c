#pragma once

#include <exception>
#include <utility>
#include <variant>

#include "base/error.hpp"

namespace cordon {

// A value, or the Error that stands in its place: what a callback gets where a function would return or
// throw.
template <typename T = std::monostate>
class [[nodiscard]] Expected {
 public:
  Expected() = default;
  Expected(T value) : state_(std::move(value)) {}
  Expected(const std::exception& error) : state_(Error(error.what())) {}

  explicit operator bool() const { return state_.index() == 0; }
  // Throws the error, if there is one.
  T& value() {
    if (!*this) throw Error(error());
    return std::get<T>(state_);
  }
  const char* error() const { return std::get<Error>(state_).what(); }

 private:
  std::variant<T, Error> state_;
};

// What `work` returns, or what it throws.
template <typename Work>
auto expect_from(Work&& work) -> Expected<decltype(work())> {
  try {
    return work();
  } catch (const std::exception& error) {
    return error;
  }
}

}  // namespace cordon
