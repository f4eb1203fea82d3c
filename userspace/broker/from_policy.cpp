#include "userspace/broker/from_policy.hpp"

#include "userspace/common/json.hpp"
#include "userspace/policy/citation.hpp"

namespace cordon::broker {

ToolVerdict verdict_for(const policy::ToolDecision& decision) {
  const auto unless_asked = decision.allowed ? ToolVerdict::kAllow : ToolVerdict::kDeny;
  return {decision.ask ? ToolVerdict::kAsk : unless_asked, decision.rule, decision.trial_rule};
}

ToolAccessOptions access_options(std::shared_ptr<const policy::Policy> policy, bool force_screen) {
  ToolAccessOptions options{.max_calls = policy->limits().tool_calls,
                            .max_value_bytes = policy->limits().tool_call_size,
                            .call_timeout = policy->limits().tool_call_timeout,
                            .max_display_bytes = policy->limits().output,
                            .record_arguments = policy->recording().tool_arguments,
                            .screen_rule = policy->screen().rule};
  if (policy->screen().mode == policy::Screen::Mode::kBlock) {
    options.screen = ScreenMode::kBlock;
  } else if (force_screen) {
    options.screen = ScreenMode::kBlock;
    options.screen_rule = "safe-run";
  } else if (policy->screen().mode == policy::Screen::Mode::kWarn) {
    options.screen = ScreenMode::kWarn;
  }
  options.decide = [policy = std::move(policy)](std::string_view tool, bool supplied) {
    const policy::ToolDecision decision = policy->decide_tool(tool, supplied);
    ToolVerdict verdict = verdict_for(decision);
    if (!decision.allowed)
      verdict.reason =
          cite(*policy, {.kind = "tool", .target = std::string(tool), .rule = decision.rule}).reason;
    return verdict;
  };
  return options;
}

std::string screen_settings(const policy::Policy& policy, bool force_screen) {
  const policy::Screen& screen = policy.screen();
  if (screen.mode == policy::Screen::Mode::kOff && !force_screen) return {};
  const auto list = [](const policy::ScreenList& of) {
    return Json{{"defaults", of.defaults}, {"names", of.names}};
  };
  return dump_json({{"imports", list(screen.imports)},
                    {"builtins", list(screen.builtins)},
                    {"methods", list(screen.methods)}});
}

}  // namespace cordon::broker
