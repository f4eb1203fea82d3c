// What a guest sends to the egress broker's own parsers: a DNS query and a request's path.
#include <cstdint>
#include <cstdlib>

#include "userspace/egress/name_service.hpp"
#include "userspace/egress/request_path.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace cordon::egress;
  const std::string_view input(reinterpret_cast<const char*>(data), size);

  // The longest name that a host can have.
  const std::string label(63, 'a'), longest = label + "." + label + "." + label + "." + label.substr(2);
  const Directory directory{[](std::string_view name) {
                              for (const char letter : name) {
                                if (letter <= ' ' || letter > '~') std::abort();
                              }
                              return 1U;
                            },
                            [&](std::uint32_t) { return std::optional(longest); }};
  if (const auto reply = answer_name_query(input, directory)) {
    if (reply->size() > 512 || !reply->starts_with(input.substr(0, 2))) std::abort();
    if (answer_name_query(*reply, directory)) std::abort();
  }

  const RequestPath path = normalise_path(input);
  if (path.ambiguity.empty()) {
    const RequestPath again = normalise_path(path.target);
    if (again.target != path.target || again.decoded != path.decoded) std::abort();
  }
  return 0;
}
