#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cordon {

enum class Unit { kCount, kThousandths, kBytes, kMilliseconds };

// Reads "512MB", "1.5 GiB", "30s" and the like. Throws Error.
std::uint64_t parse_quantity(std::string_view text, Unit unit);
// In the largest unit that loses nothing.
std::string format_quantity(std::uint64_t amount, Unit unit);

}  // namespace cordon
