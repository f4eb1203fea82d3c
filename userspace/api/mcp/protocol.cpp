#include "userspace/api/mcp/protocol.hpp"

#include <algorithm>

#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

constexpr std::string_view kWrapperStart = "=?base64?";
constexpr std::string_view kWrapperEnd = "?=";

bool looks_wrapped(std::string_view value) {
  return value.starts_with(kWrapperStart) && value.substr(kWrapperStart.size()).ends_with(kWrapperEnd);
}

}  // namespace

bool is_legacy_version(std::string_view version) {
  return std::ranges::find(kLegacyVersions, version) != kLegacyVersions.end();
}

Json implementation() { return {{"name", "cordon"}, {"version", CORDON_VERSION}}; }

std::string encode_header_value(std::string_view value) {
  const bool plain = !value.empty() && !value.starts_with(' ') && !value.ends_with(' ') &&
                     !looks_wrapped(value) &&
                     std::ranges::all_of(value, [](char byte) { return byte >= ' ' && byte <= '~'; });
  if (plain) return std::string(value);
  return std::string(kWrapperStart).append(base64_encode(value)).append(kWrapperEnd);
}

std::string decode_header_value(std::string_view value) {
  if (!looks_wrapped(value)) return std::string(value);
  value.remove_prefix(kWrapperStart.size());
  value.remove_suffix(kWrapperEnd.size());
  return base64_decode(value);
}

}  // namespace cordon::mcp
