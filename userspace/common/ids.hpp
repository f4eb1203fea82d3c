#pragma once

#include <string>

namespace cordon {

// A ULID: 26 characters that hold the time in milliseconds and 80 random bits.
std::string new_id();

}  // namespace cordon
