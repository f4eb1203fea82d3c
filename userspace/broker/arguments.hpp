#pragma once

#include <optional>
#include <string>

#include <functional>
#include <map>
#include "userspace/common/json_fwd.hpp"

namespace cordon::broker {

// As policy::Objections.
using Objections = std::map<std::size_t, std::string>;
using ArgumentTests = std::function<Objections(const Json& arguments)>;

struct CheckedArguments {
  std::string text;  // as the guest wrote it, so that numbers of any size stay exact, but on one line
  std::string sha256;
  std::optional<std::string> problem;  // why the tool must not get them, if so
  Objections objections;
};

// Whether parsing may have rounded an integer of more than 64 bits in it.
bool holds_huge_number(const Json& value);

// Any thread may call this. `limit_bytes` is the most that a call may carry, and so bounds the number of
// values too.
CheckedArguments check_arguments(std::string text, const std::string& schema,
                                 std::size_t limit_bytes = 64 << 20, const ArgumentTests& tests = {});

}  // namespace cordon::broker
