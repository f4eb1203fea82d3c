#pragma once

#include <string>
#include <string_view>

namespace cordon::egress {

struct RequestPath {
  std::string decoded;    // what the rules are matched against: no dot segment, escape or query
  std::string target;     // what the server is sent: the same segments, spelt as they came, and the query
  std::string ambiguity;  // if not empty: why servers disagree on the path, and the other two are empty
};

RequestPath normalise_path(std::string_view target);

}  // namespace cordon::egress
