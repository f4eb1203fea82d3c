// The tests of a restriction's `unless`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "userspace/common/json_fwd.hpp"

namespace cordon {
class TableReader;
}

namespace cordon::policy {

// One test of one argument.
struct ArgumentTest {
  // Whether everything in a call's arguments that a tool could take for this one passes.
  bool passes(const Json& arguments) const;
  // Whether whatever passes this test is sure to pass `other`.
  bool implies(const ArgumentTest& other) const;
  // As in: email_domain = ["example.test"]
  std::string text() const;

  std::string argument;                      // with a dot before each nested name
  std::string kind;                          // one_of, email_domain and so on
  std::vector<std::string> values;           // each as JSON
  std::function<bool(const Json&)> accepts;  // a value that is not a list
};

// Reads the table `unless`, and reports its errors there.
std::vector<ArgumentTest> read_argument_tests(TableReader& unless);

}  // namespace cordon::policy
