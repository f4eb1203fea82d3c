#include "userspace/policy/rule_note.hpp"

#include <algorithm>
#include <utility>

#include "userspace/common/table_reader.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

constexpr std::size_t kLongestPlainName = 64;
constexpr std::size_t kLongestReason = 1024;
constexpr std::size_t kLongestOwner = 256;

// A violation cites a rule by its id alone.
std::string rule_id(std::string_view text) {
  for (const std::string_view taken :
       {kDefaultDeny.data(), kGranted, kProtected, kSafeguard, kUnresolved, "runtime", "private", "program",
        "caller", "request", "safe-run", "screen", "folder"}) {
    if (text == taken || text.starts_with("limits.") || text.starts_with("--"))
      throw Error("Cordon has a rule of that name; choose another");
  }
  return plain_name(text);
}

// However a long text was wrapped in the file, it travels as one line.
std::string one_line(std::string_view text, std::size_t limit) {
  std::string line;
  bool follows_space = false;
  for (const char letter : text) {
    if (letter == ' ' || letter == '\t' || letter == '\n' || letter == '\r') {
      follows_space = !line.empty();
      continue;
    }
    if (static_cast<unsigned char>(letter) < ' ') throw Error("it holds a control character");
    if (std::exchange(follows_space, false)) line += ' ';
    line += letter;
  }
  if (line.size() > limit) throw Error("it is longer than " + std::to_string(limit) + " bytes");
  return line;
}

Time expiry_of(const toml::node& node) {
  using namespace std::chrono;
  const auto start_of = [](const toml::date& date) {
    return Time(sys_days(year(date.year) / date.month / date.day));
  };
  if (const auto date = node.value_exact<toml::date>()) return start_of(*date);
  if (const auto moment = node.value_exact<toml::date_time>()) {
    if (!moment->offset)
      throw Error("the time has no zone; end it with Z for UTC, or an offset such as +01:00");
    const toml::time& clock = moment->time;
    return start_of(moment->date) + hours(clock.hour) + minutes(clock.minute - moment->offset->minutes) +
           seconds(clock.second) + microseconds(clock.nanosecond / 1000);
  }
  if (const auto quoted = parse_time(node.value_or(std::string_view()))) return *quoted;
  throw Error("it is not a date; write 2027-03-31, or 2027-03-31T17:00:00Z");
}

}  // namespace

RuleNote read_note(TableReader& table) {
  RuleNote note;
  table.string("id", [&](std::string_view text) { return note.id = rule_id(text); });
  table.string("reason", [&](std::string_view text) { return note.reason = one_line(text, kLongestReason); });
  table.string("owner", [&](std::string_view text) { return note.owner = one_line(text, kLongestOwner); });
  table.value("expires", [&](const toml::node& node) { return note.expires = expiry_of(node); });
  return note;
}

bool is_plain_name(std::string_view text) {
  return text.size() <= kLongestPlainName && is_made_of(text, "-_.");
}

std::string plain_name(std::string_view text) {
  if (!is_plain_name(text)) throw Error("it must be 1 to 64 letters, digits, '-', '_' and '.'");
  return std::string(text);
}

std::string expiry_text(Time time) {
  const std::string text = format_time(time);
  if (time == std::chrono::floor<std::chrono::days>(time)) return text.substr(0, text.find('T'));
  return text.ends_with(".000000Z") ? text.substr(0, text.find('.')) + "Z" : text;
}

}  // namespace cordon::policy
