#include "userspace/policy/review/settings.hpp"

#include <algorithm>

#include "userspace/common/units.hpp"

namespace cordon::policy {
namespace {

// `where` gives the place in a layer that has the value, or line 0.
template <typename Where>
std::string origin_of(const Policy& policy, Where where) {
  std::string origin;
  for (const auto& layer : policy.layers()) {
    const SourcePosition at = where(*layer);
    if (at.line && layer->role != Role::kTrial) origin += (origin.empty() ? "" : ", ") + layer->rule(at);
  }
  return origin.empty() ? "default" : origin;
}

Setting list_setting(const Policy& policy, std::string key, const std::vector<std::string>& names,
                     LocatedList<std::string> Layer::*member) {
  std::string value;
  for (const std::string& name : names) value += (value.empty() ? "" : ", ") + name;
  return {std::move(key),
          value.empty() ? "none" : value,
          origin_of(policy, [&](const Layer& layer) { return (layer.*member).at; }),
          0,
          {names.begin(), names.end()}};
}

Setting screen_setting(const Policy& policy, std::string key, ScreenList list,
                       LocatedList<std::string> Layer::*member) {
  if (list.defaults) list.names.insert(list.names.begin(), "the built-in list");
  return list_setting(policy, std::move(key), list.names, member);
}

Setting audit_setting(const Policy& policy, std::string key, bool Recording::*member) {
  const bool on = policy.recording().*member;
  const auto layer =
      std::ranges::find_if(policy.layers(), [&](const auto& one) { return one->recording.*member; });
  return {std::move(key), on ? "true" : "false", on ? (*layer)->name : "default", !on};
}

}  // namespace

bool Setting::is_looser_than(const Setting& other) const {
  return latitude > other.latitude || !std::ranges::includes(safeguards, other.safeguards);
}

std::vector<Setting> settings_of(const Policy& policy) {
  std::vector<Setting> settings;
  const LimitValues limits = limit_values(policy.limits());
  for (std::size_t i = 0; i < limits.size(); ++i) {
    const auto where = [&](const Layer& layer) {
      const auto& limit = layer.limits[i];
      return limit && limit->value == limits[i] ? limit->at : SourcePosition();
    };
    settings.push_back({"limits." + std::string(kLimitKeys[i].name),
                        format_quantity(limits[i], kLimitKeys[i].unit), origin_of(policy, where), limits[i]});
  }
  const auto interpreter_at = [](const Layer& layer) {
    return layer.interpreter ? layer.interpreter->at : SourcePosition();
  };
  const std::string& interpreter = policy.python().interpreter;
  settings.push_back(
      {"python.interpreter", interpreter, origin_of(policy, interpreter_at), 0, {interpreter}});
  const auto pins = [](const auto& layer) { return layer->role == Role::kCeiling && layer->interpreter; };
  if (std::ranges::any_of(policy.layers(), pins)) settings.back().safeguards.insert("no other interpreter");
  settings.push_back(list_setting(policy, "python.preload", policy.python().preload, &Layer::preload));
  settings.back().safeguards.clear();

  const Screen& screen = policy.screen();
  const auto mode = static_cast<std::size_t>(screen.mode);
  settings.push_back({"screen.mode", std::string(kScreenModes[mode]),
                      screen.rule.empty() ? "default" : screen.rule, kScreenModes.size() - mode});
  settings.push_back(screen_setting(policy, "screen.imports", screen.imports, &Layer::screen_imports));
  settings.push_back(screen_setting(policy, "screen.builtins", screen.builtins, &Layer::screen_builtins));
  settings.push_back(screen_setting(policy, "screen.methods", screen.methods, &Layer::screen_methods));
  settings.push_back(
      list_setting(policy, "enforcement.require", policy.required_enforcers(), &Layer::required_enforcers));
  settings.push_back(audit_setting(policy, "audit.allowed_access", &Recording::allowed_access));
  settings.push_back(audit_setting(policy, "audit.tool_arguments", &Recording::tool_arguments));
  return settings;
}

std::vector<WrittenRule> rules_of(const Layer& layer) {
  std::vector<WrittenRule> rules;
  const auto add = [&](const std::string& key, const auto& list, bool restricts) {
    for (const auto& [value, at] : list) rules.push_back({key, value.text(), at});
    if (restricts && list.is_set() && list.empty()) rules.push_back({key, "(nothing)", list.at});
  };
  add("files.read", layer.read, layer.bounds());
  add("files.write", layer.write, layer.bounds());
  add("files.deny", layer.deny, false);
  add("files.deny_write", layer.deny_write, false);
  add("files.absent", layer.absent, false);
  add("mounts", layer.mounts, layer.bounds());
  add("exec.allow", layer.exec_allow, layer.bounds());
  add("exec.deny", layer.exec_deny, false);
  add("network.allow", layer.network_allow, layer.bounds());
  add("network.deny", layer.network_deny, false);
  add("tools.allow", layer.tools_allow, true);
  add("tools.ask", layer.tools_ask, false);
  add("tools.deny", layer.tools_deny, false);
  add("labels", layer.labels, false);
  add("restrict", layer.restrictions, false);
  return rules;
}

}  // namespace cordon::policy
