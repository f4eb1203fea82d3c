#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "userspace/common/json_fwd.hpp"
#include "userspace/common/violation.hpp"

namespace cordon {

struct JsonLimits {
  std::size_t bytes = 64 << 20;
  std::size_t depth = 128;  // copying and dumping a value recurse
  // A value takes up to 200 bytes in the tree, however few it takes in the text.
  std::size_t values = 1'000'000;
};

// For text that Cordon wrote, or has checked already.
inline constexpr JsonLimits kTrustedJson{.bytes = SIZE_MAX, .depth = 256, .values = SIZE_MAX};

// Takes time linear in the text, however wide its objects. Throws Error, naming `what`, for text that is
// malformed or past a limit. A leading byte order mark is skipped; of two equal keys the last wins.
Json parse_json(std::string_view text, std::string_view what = "JSON", JsonLimits limits = {});

// One line that is safe to print; invalid UTF-8 becomes U+FFFD.
std::string dump_json(const Json& value);

// For reading JSON of any shape: null or "" if `object` has no such member.
const Json& member(const Json& object, std::string_view key);
const std::string& text_member(const Json& object, std::string_view key);

// Holds every 64-bit integer and every double exactly.
long double exact_number(const Json& number);

// A target that is not UTF-8 is written with \xNN escapes, and exactly in `target_base64`.
void to_json(Json& json, const Violation& violation);
void from_json(const Json& json, Violation& violation);
void to_json(Json& json, const HeldLabel& label);
void from_json(const Json& json, HeldLabel& label);

}  // namespace cordon
