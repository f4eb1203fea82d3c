#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "userspace/audit/record.hpp"

namespace cordon::audit {

// One metric's series, in Prometheus's text format.
struct Metric {
  std::string name;  // after "cordon_"; one that ends in "_total" is a counter, any other a gauge
  std::string help;
  std::map<std::string, double> series;  // by label(), or by "" for a metric without labels

  std::string text() const;
};

std::string label(std::string_view name, std::string_view value);

// Counts the records that this process writes. Labels are Cordon's own words, never an action's or a
// caller's.
class RecordMetrics {
 public:
  RecordMetrics();
  void count(const Record& record);
  std::string text() const;

 private:
  static constexpr std::array kDurationBounds = {0.001, 0.002, 0.005, 0.01, 0.05,
                                                 0.25,  1.0,   5.0,   30.0, 300.0};

  mutable std::mutex mutex_;
  Metric records_{"audit_records_total", "Records written to the audit log."};
  Metric actions_{"actions_total", "Actions that have ended."};
  Metric violations_{"violations_total", "Operations refused."};
  Metric trials_{"trial_violations_total", "Operations allowed that a trial ceiling would refuse."};
  Metric tool_calls_{"tool_calls_total", "Tool calls made by actions."};
  Metric policy_loads_{"policy_loads_total", "Policies loaded or refused."};
  std::array<std::uint64_t, kDurationBounds.size() + 1> durations_{};
  double duration_sum_ = 0;
};

}  // namespace cordon::audit
