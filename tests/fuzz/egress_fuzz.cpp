// What a guest sends to the egress broker's own parsers: a name request and a request's path.
#include <cstdint>
#include <cstdlib>

#include "userspace/egress/name_service.hpp"
#include "userspace/egress/request_path.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace cordon::egress;
  const std::string_view input(reinterpret_cast<const char*>(data), size);

  const Directory directory{1, 1, [](std::string_view) { return 1U; }, [](std::uint32_t) { return "a"; }};
  if (!answer_name_request(input, directory) && size >= kMaxNameRequest) std::abort();

  const RequestPath path = normalise_path(input);
  if (path.ambiguity.empty()) {
    const RequestPath again = normalise_path(path.target);
    if (again.target != path.target || again.decoded != path.decoded) std::abort();
  }
  return 0;
}
