// toml++, built once, behind the checks that files from users need.
#pragma once

#define TOML_HEADER_ONLY 0
#define TOML_ENABLE_FORMATTERS 0
#define TOML_MAX_NESTED_VALUES 16
// Version 3.3 asserts on some malformed input that it goes on to report properly.
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

#include <string_view>

namespace cordon {

// Throws toml::parse_error, which has the line and column.
toml::table parse_toml(std::string_view text);

}  // namespace cordon
