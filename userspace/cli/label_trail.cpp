#include "userspace/cli/label_trail.hpp"

#include "userspace/common/json.hpp"
#include "userspace/policy/labels.hpp"

namespace cordon::cli {

void LabelTrail::give(Action& action, unsigned labels) {
  action.labels |= labels;
  if (labels && !action.conversation.empty()) conversations_[action.conversation] |= labels;
}

void LabelTrail::hear(const Json& record) {
  const policy::LabelRules& rules = replayer_.candidate().labels();
  if (rules.empty()) return;
  const auto named = [&](const Json& name) {
    return name.is_string() ? rules.named(name.get<std::string>()) : 0;
  };
  const Json& type = member(record, "type");
  const std::string id = dump_json(member(record, "action_id"));
  if (type == "action_start") {
    Action& action = running_[id];
    if (const Json& claimed = member(member(record, "claimed"), "conversation_id"); claimed.is_string())
      action.conversation =
          dump_json(Json::array({member(record, "uid"), member(record, "principal"), claimed}));
    if (const auto known = conversations_.find(action.conversation); known != conversations_.end())
      action.labels = known->second;
    for (const Json& name : member(record, "held_labels")) give(action, named(name));
  } else if (type == "action_end") {
    running_.erase(id);
  } else if (type == "label" && member(record, "kind") != "tool") {
    // A tool's label is logged ahead of the call that gave it, and follow() gives it again.
    give(running_[id], named(member(record, "name")));
  }
}

void LabelTrail::follow(const Json& record, policy::LoggedOperation& operation) {
  const auto action = running_.find(dump_json(member(record, "action_id")));
  if (action == running_.end()) return;
  operation.labels = action->second.labels;
  if (const Json& arguments = member(record, "arguments"); arguments.is_string())
    operation.arguments = arguments;
  if (operation.verdict == policy::Verdict::kAllow)
    give(action->second, replayer_.labels_given_by(operation));
}

}  // namespace cordon::cli
