#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "userspace/broker/arguments.hpp"

// The input is a schema, a newline and the arguments.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::size_t split = input.find('\n');
  if (split == std::string_view::npos) return 0;
  const std::string schema(input.substr(0, split));
  const auto checked = cordon::broker::check_arguments(std::string(input.substr(split + 1)), schema);
  if (checked.problem) return 0;
  // What the tool gets is one line, and means what was checked.
  const auto again = cordon::broker::check_arguments(checked.text, schema);
  if (checked.text.find('\n') != std::string::npos || again.problem || again.sha256 != checked.sha256)
    std::abort();
  return 0;
}
