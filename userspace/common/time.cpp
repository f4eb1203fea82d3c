#include "userspace/common/time.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <cctype>

namespace cordon {
namespace {

// These two are inline, so that their loops unroll: every record of a log has a time.
// Whether `text` begins as `shape` does, where 0 stands for any digit.
[[gnu::always_inline]] inline bool has_shape(std::string_view text, std::string_view shape) {
  return std::ranges::equal(text.substr(0, shape.size()), shape, [](unsigned char c, unsigned char wanted) {
    return wanted == '0' ? c >= '0' && c <= '9' : c == wanted || std::toupper(c) == wanted;
  });
}

[[gnu::always_inline]] inline int digits_at(std::string_view text, std::size_t at, std::size_t count) {
  int value = 0;
  for (const char c : text.substr(at, count)) value = value * 10 + (c - '0');
  return value;
}

}  // namespace

std::string format_time(Time time) {
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  const std::chrono::hh_mm_ss clock(time - day);
  return fmt::format(FMT_COMPILE("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z"), static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     clock.hours().count(), clock.minutes().count(), clock.seconds().count(),
                     clock.subseconds().count());
}

// This standard library has no std::chrono::parse, and strptime knows no fractions.
std::optional<Time> parse_time(std::string_view text) {
  using namespace std::chrono;
  if (!has_shape(text, "0000-00-00")) return {};
  const year_month_day date = year(digits_at(text, 0, 4)) / digits_at(text, 5, 2) / digits_at(text, 8, 2);
  if (!date.ok()) return {};
  Time time = sys_days(date);
  text.remove_prefix(10);
  if (text.empty()) return time;

  if (!has_shape(text, "T00:00:00") && !has_shape(text, " 00:00:00")) return {};
  const int hour = digits_at(text, 1, 2), minute = digits_at(text, 4, 2), second = digits_at(text, 7, 2);
  if (hour > 23 || minute > 59 || second > 60) return {};
  time += hours(hour) + minutes(minute) + seconds(second);
  text.remove_prefix(9);
  if (has_shape(text, ".0")) {
    text.remove_prefix(1);
    for (microseconds unit(100000); has_shape(text, "0"); unit /= 10, text.remove_prefix(1))
      time += digits_at(text, 0, 1) * unit;
  }
  if (text == "Z" || text == "z") return time;
  if (text.size() != 6 || (!has_shape(text, "+00:00") && !has_shape(text, "-00:00"))) return {};
  const minutes offset = hours(digits_at(text, 1, 2)) + minutes(digits_at(text, 4, 2));
  return text[0] == '+' ? time - offset : time + offset;
}

}  // namespace cordon
