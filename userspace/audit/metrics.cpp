#include "userspace/audit/metrics.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "userspace/common/text.hpp"

namespace cordon::audit {

std::string label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=";
  // Once printable, a value needs only the two escapes that JSON and Prometheus share.
  append_json_string(text, printable(value));
  return text;
}

std::string Metric::text() const {
  std::string text = fmt::format("# HELP cordon_{0} {1}\n# TYPE cordon_{0} {2}\n", name, help,
                                 name.ends_with("_total") ? "counter" : "gauge");
  for (const auto& [labels, value] : series)
    text += fmt::format("cordon_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}", value);
  return text;
}

// Prometheus sees no increase in a series that first appears at one.
RecordMetrics::RecordMetrics() {
  const auto start = [](Metric& metric, const char* name, std::span<const std::string_view> values) {
    for (const std::string_view value : values) metric.series[label(name, value)] = 0;
  };
  start(records_, "type", kTypeNames);
  start(actions_, "status", kActionStatuses);
  start(violations_, "kind", kKinds);
  start(trials_, "kind", kKinds);
  start(tool_calls_, "status", kCallStatuses);
  start(policy_loads_, "status", std::to_array<std::string_view>({"ok", "error"}));
}

void RecordMetrics::count(const Record& record) {
  using enum Field;
  const auto by = [&record](Field field) { return label(spec_of(field).name, record[field]); };
  const std::lock_guard guard(mutex_);
  ++records_.series[by(kType)];
  if (record.is(Type::kViolation))
    (record.has(kTrial) ? trials_ : violations_).series[by(kKind)] += record.real(kCount);
  if (record.is(Type::kToolCall)) ++tool_calls_.series[by(kStatus)];
  if (record.is(Type::kPolicyLoad)) ++policy_loads_.series[by(kStatus)];
  if (!record.is(Type::kActionEnd)) return;
  ++actions_.series[by(kStatus)];
  const double seconds = record.real(kDurationMs) / 1000;
  ++durations_[std::ranges::lower_bound(kDurationBounds, seconds) - kDurationBounds.begin()];
  duration_sum_ += seconds;
}

std::string RecordMetrics::text() const {
  const std::lock_guard guard(mutex_);
  std::string text;
  for (const Metric* metric : {&records_, &actions_, &violations_, &trials_, &tool_calls_, &policy_loads_})
    text += metric->text();
  constexpr std::string_view kName = "cordon_action_duration_seconds";
  text += fmt::format("# HELP {0} How long actions ran.\n# TYPE {0} histogram\n", kName);
  std::uint64_t count = 0;
  for (std::size_t i = 0; i < durations_.size(); ++i) {
    count += durations_[i];
    text += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", kName,
                        i < kDurationBounds.size() ? fmt::to_string(kDurationBounds[i]) : "+Inf", count);
  }
  return text + fmt::format("{0}_sum {1}\n{0}_count {2}\n", kName, duration_sum_, count);
}

}  // namespace cordon::audit
