#pragma once

#include <utility>

namespace cordon {

// Gives a variable a value for as long as this lives.
template <typename Value>
class ScopedValue {
 public:
  ScopedValue(Value& variable, Value value) : variable_(variable), before_(std::exchange(variable, value)) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = before_; }

 private:
  Value& variable_;
  Value before_;
};

}  // namespace cordon
