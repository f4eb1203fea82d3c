#pragma once

#include <string>

namespace cordon::broker {

struct CheckedArguments {
  std::string text;  // as the guest wrote it, so that numbers of any size stay exact, but on one line
  std::string sha256;
  std::string problem;  // why the tool must not get them, if so
};

// Any thread may call this.
CheckedArguments check_arguments(std::string text, const std::string& schema);

}  // namespace cordon::broker
