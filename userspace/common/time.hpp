#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace cordon {

using Time = std::chrono::sys_time<std::chrono::microseconds>;

inline Time now() { return std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now()); }

// RFC 3339 in UTC, always with six decimals, so that the text sorts as the time does.
std::string format_time(Time time);

// RFC 3339 with any offset, or a date alone, which means its first moment in UTC.
std::optional<Time> parse_time(std::string_view text);

}  // namespace cordon
