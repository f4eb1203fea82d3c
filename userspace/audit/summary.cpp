#include "userspace/audit/summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {

namespace {
constexpr std::size_t kMaxTallyBytes = 16 << 20, kBytesPerEntry = 96;
}

void Tally::add(std::string_view name, std::uint64_t count) {
  total_ += count;
  name_ = name;
  if (!takes_new_names_ && !counts_.contains(name_)) return;
  const auto [entry, fresh] = counts_.try_emplace(name_);
  entry->second += count;
  if (fresh) bytes_ += name.size() + kBytesPerEntry;
  if (bytes_ > kMaxTallyBytes) forget_rarest();
}

// Half of the names go, so a flood of names that come once cannot hide one that comes often.
void Tally::forget_rarest() {
  forgotten_ = true;
  std::vector<decltype(counts_)::iterator> entries(counts_.size());
  std::iota(entries.begin(), entries.end(), counts_.begin());
  const auto middle = entries.end() - entries.size() / 2;
  std::ranges::nth_element(entries, middle, {}, [](auto entry) { return entry->second; });
  for (const auto& entry : std::span(entries.begin(), middle)) {
    bytes_ -= entry->first.size() + kBytesPerEntry;
    counts_.erase(entry);
  }
}

Tally Tally::restarted() const {
  Tally tally;
  tally.takes_new_names_ = false;
  for (const auto& entry : counts_) tally.counts_.emplace(entry.first, 0);
  return tally;
}

Tally::Rows Tally::top(std::size_t limit) const {
  Rows rows(std::min(limit, counts_.size()));
  std::partial_sort_copy(
      counts_.begin(), counts_.end(), rows.begin(), rows.end(),
      [](const auto& a, const auto& b) { return std::tie(b.second, a.first) < std::tie(a.second, b.first); });
  std::uint64_t rest = total_;
  for (const auto& row : rows) rest -= row.second;
  if (rest > 0) rows.emplace_back("(others)", rest);
  return rows;
}

void Summary::add(const Record& record) {
  using enum Field;
  ++records;
  first = std::min(first.value_or(record.time()), record.time());
  last = std::max(last.value_or(record.time()), record.time());
  const Type type = record.known_type();
  if (type == Type::kActionStart) ++actions;
  if (type == Type::kActionStart && record.has(kHost)) host_actions.add(record[kHost]);
  if (type == Type::kGap) ++gaps;
  if (type == Type::kActionEnd) statuses.add(record[kStatus]);
  if (type == Type::kToolCall) tools.add(record[kTool]);
  if (type != Type::kViolation) return;
  const std::uint64_t count = record.integer(kCount, 1);
  const std::string attempt = fmt::format("{} {}", record[kOperation], record[kTarget]);
  if (record.has(kTrial)) return trials.add(attempt, count);
  kinds.add(record[kKind], count);
  rules.add(record[kRule], count);
  targets.add(attempt, count);
  if (record.has(kHost)) host_violations.add(record[kHost], count);
  if (record.has(kProfile)) profiles.add(record[kProfile], count);
  if (record.has(kAgent)) agents.add(record[kAgent], count);
  if (record.has(kAfterCallTool)) carriers.add(record[kAfterCallTool], count);
}

void Summary::recount(std::span<const Store> logs, const Query& query) {
  constexpr std::array kTallies = {&Summary::statuses,        &Summary::kinds,   &Summary::rules,
                                   &Summary::targets,         &Summary::agents,  &Summary::carriers,
                                   &Summary::trials,          &Summary::tools,   &Summary::host_actions,
                                   &Summary::host_violations, &Summary::profiles};
  if (std::ranges::none_of(kTallies, [this](auto tally) { return (this->*tally).has_forgotten(); })) return;
  Summary exact;
  for (const auto tally : kTallies) exact.*tally = (this->*tally).restarted();
  for (MergedSearch search(logs, query); exact.records < records && search.next();)
    exact.add(search.record());
  *this = std::move(exact);
}

std::vector<Summary::Table> Summary::tables(std::size_t limit) const {
  const bool several_hosts = host_actions.top(2).size() > 1 || host_violations.top(2).size() > 1;
  return {{"actions_by_status", "Actions by status", statuses.top(limit)},
          {"actions_by_host", "Actions by host", host_actions.top(limit),
           several_hosts && host_actions.total() > 0},
          {"violations_by_host", "Violations by host", host_violations.top(limit),
           several_hosts && host_violations.total() > 0},
          {"violations_by_profile", "Violations by profile", profiles.top(limit)},
          {"violations_by_kind", "Violations by kind", kinds.top(limit)},
          {"violations_by_target", "Violations by target", targets.top(limit)},
          {"violations_by_rule", "Violations by rule", rules.top(limit)},
          {"violations_by_agent", "Violations by claimed agent", agents.top(limit)},
          {"violations_by_preceding_tool", "Violations by the tool called before", carriers.top(limit)},
          {"trial_violations_by_target", "Allowed, but a trial ceiling would deny", trials.top(limit)},
          {"tool_calls_by_tool", "Tool calls", tools.top(limit)}};
}

Json Summary::json(std::size_t limit) const {
  Json json = {{"records", records},
               {"first", first ? Json(format_time(*first)) : Json()},
               {"last", last ? Json(format_time(*last)) : Json()},
               {"actions", actions},
               {"violations", kinds.total()},
               {"trial_violations", trials.total()},
               {"tool_calls", tools.total()},
               {"gaps", gaps}};
  for (const Table& table : tables(limit)) {
    Json rows = Json::array();
    for (const auto& [name, count] : table.rows) rows.push_back({{"name", name}, {"count", count}});
    json[table.key] = std::move(rows);
  }
  return json;
}

std::string Summary::text(std::size_t limit) const {
  if (!first || !last) return "no records\n";
  std::string text = fmt::format("{} to {}\nrecords {}, actions {}, violations {}, tool calls {}, gaps {}\n",
                                 format_time(*first), format_time(*last), records, actions, kinds.total(),
                                 tools.total(), gaps);
  for (const Table& table : tables(limit)) {
    if (!table.is_telling) continue;
    text += fmt::format("\n{}\n", table.title);
    for (const auto& [name, count] : table.rows) text += fmt::format("{:>10}  {}\n", count, printable(name));
  }
  return text;
}

}  // namespace cordon::audit
