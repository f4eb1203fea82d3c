#pragma once

#include <string>
#include <string_view>

namespace cordon::egress {

struct RequestPath {
  std::string decoded;  // what the rules are matched against: no dot segment, escape or query
  // Some servers take an encoded slash for a separator, as in `decoded`, and others for part of a name. This
  // is their reading, in which it stays `%2f`.
  std::string decoded_but_slashes;
  std::string target;     // what the server is sent: the same segments, spelt as they came, and the query
  std::string ambiguity;  // if not empty: why servers disagree on the path, and the others are empty
};

RequestPath normalise_path(std::string_view target);

}  // namespace cordon::egress
