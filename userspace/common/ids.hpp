#pragma once

#include <string>
#include <string_view>

namespace cordon {

// A ULID: 26 characters that hold the time in milliseconds and 80 random bits.
std::string new_id();
bool is_id(std::string_view text);

}  // namespace cordon
