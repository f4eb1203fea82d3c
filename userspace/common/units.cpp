#include "userspace/common/units.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "base/error.hpp"

namespace cordon {
namespace {

struct Scale {
  std::string_view suffix;
  std::uint64_t factor;
};

// Largest first.
constexpr Scale kSizes[] = {
    {"TiB", 1ULL << 40}, {"TB", 1'000'000'000'000}, {"GiB", 1 << 30}, {"GB", 1'000'000'000}, {"MiB", 1 << 20},
    {"MB", 1'000'000},   {"KiB", 1 << 10},          {"kB", 1000},     {"KB", 1000},          {"B", 1}};
constexpr Scale kTimes[] = {{"d", 86'400'000}, {"h", 3'600'000}, {"m", 60'000},
                            {"min", 60'000},   {"s", 1000},      {"ms", 1}};

std::span<const Scale> scales_of(Unit unit) {
  if (unit == Unit::kBytes) return kSizes;
  return kTimes;
}

}  // namespace

std::uint64_t parse_quantity(std::string_view text, Unit unit) {
  const std::string advice =
      unit == Unit::kBytes ? "write a number and B, kB, MB, GB (powers of 1000) or KiB, MiB, GiB (of 1024)"
                           : "write a number and one of ms, s, m, h and d";
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (error != std::errc() || !std::isfinite(number) || number < 0)
    throw Error("it is not an amount; " + advice);
  std::string_view suffix(end, text.end());
  if (suffix.starts_with(' ')) suffix.remove_prefix(1);
  if (suffix.empty()) throw Error("it has no unit; " + advice);
  for (const Scale& scale : scales_of(unit)) {
    if (scale.suffix == suffix)
      return std::llround(std::min(number * static_cast<double>(scale.factor), 1e18));
  }
  throw Error("its unit is unknown or ambiguous; " + advice);
}

std::string format_quantity(std::uint64_t amount, Unit unit) {
  if (unit == Unit::kCount) return std::to_string(amount);
  if (unit == Unit::kThousandths) return fmt::format("{}", static_cast<double>(amount) / 1000);
  const auto scales = scales_of(unit);
  const auto fits = [&](const Scale& scale) { return amount % scale.factor == 0; };
  const Scale& scale = amount == 0 ? scales.back() : *std::ranges::find_if(scales, fits);
  return std::to_string(amount / scale.factor).append(scale.suffix);
}

}  // namespace cordon
