#include "userspace/audit/summary.hpp"

#include <fmt/format.h>

#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {

void Tally::add(std::string_view name, std::uint64_t count) {
  constexpr std::size_t kMaxBytes = 16 << 20, kBytesPerEntry = 96;
  total_ += count;
  if (const auto known = counts_.find(name); known != counts_.end()) {
    known->second += count;
  } else if (bytes_ < kMaxBytes) {
    counts_.emplace(name, count);
    bytes_ += name.size() + kBytesPerEntry;
  }
}

Tally::Rows Tally::top(std::size_t limit) const {
  Rows rows(counts_.begin(), counts_.end());
  std::ranges::stable_sort(rows, std::greater(), &Rows::value_type::second);
  rows.resize(std::min(limit, rows.size()));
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
  const std::string_view type = record.type();
  if (type == "action_start") ++actions;
  if (type == "gap") ++gaps;
  if (type == "action_end") statuses.add(record[kStatus]);
  if (type == "tool_call") tools.add(record[kTool]);
  if (type != "violation") return;
  const std::uint64_t count = record.integer(kCount, 1);
  const std::string attempt = fmt::format("{} {}", record[kOperation], record[kTarget]);
  if (record.has(kTrial)) return trials.add(attempt, count);
  kinds.add(record[kKind], count);
  rules.add(record[kRule], count);
  targets.add(attempt, count);
  if (record.has(kAgent)) agents.add(record[kAgent], count);
  if (record.has(kAfterCallTool)) carriers.add(record[kAfterCallTool], count);
}

std::vector<Summary::Table> Summary::tables(std::size_t limit) const {
  return {{"actions_by_status", "Actions by status", statuses.top(limit)},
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
    if (!table.rows.empty()) text += fmt::format("\n{}\n", table.title);
    for (const auto& [name, count] : table.rows) text += fmt::format("{:>10}  {}\n", count, inert(name));
  }
  return text;
}

}  // namespace cordon::audit
