#include "userspace/policy/trial_limits.hpp"

#include <string>
#include <utility>

#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

using Figure = std::uint64_t Usage::*;

Figure figure_for(std::string_view key) {
  constexpr std::pair<std::string_view, Figure> kFigures[] = {{"timeout", &Usage::duration_ms},
                                                              {"output", &Usage::output_bytes},
                                                              {"tool_calls", &Usage::tool_calls},
                                                              {"tool_call_size", &Usage::largest_call_bytes},
                                                              {"tool_call_timeout", &Usage::longest_call_ms}};
  for (const auto& [name, figure] : kFigures) {
    if (name == key) return figure;
  }
  return nullptr;
}

}  // namespace

bool is_measured(std::string_view key) { return figure_for(key) != nullptr; }

std::vector<Violation> trial_overruns(const Policy& policy, const Usage& usage) {
  std::vector<Violation> overruns;
  for (const auto& layer : policy.layers()) {
    if (layer->role != Role::kTrial) continue;
    for (std::size_t i = 0; i < kLimitKeys.size(); ++i) {
      const LimitKey& key = kLimitKeys[i];
      const auto& limit = layer->limits[i];
      const Figure used = figure_for(key.name);
      if (!limit || !used || usage.*used <= limit->value) continue;
      overruns.push_back({.kind = "limit",
                          .operation = "exceed",
                          .target = "limits." + std::string(key.name),
                          .rule = layer->rule(limit->at),
                          .enforcer = "broker",
                          .reason = "it used " + format_quantity(usage.*used, key.unit) +
                                    ", and the limit is " + format_quantity(limit->value, key.unit),
                          .trial = true});
    }
  }
  return overruns;
}

}  // namespace cordon::policy
