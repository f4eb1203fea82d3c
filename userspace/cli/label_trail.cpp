#include "userspace/cli/label_trail.hpp"

#include "userspace/common/json.hpp"
#include "userspace/policy/labels.hpp"

namespace cordon::cli {
namespace {

const Json& logged_member(const Json& record, const char* key) {
  static const Json absent;
  const auto found = record.find(key);
  return found == record.end() ? absent : *found;
}

}  // namespace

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
  const Json& type = logged_member(record, "type");
  const std::string id = dump_json(logged_member(record, "action_id"));
  if (type == "action_start") {
    Action& action = running_[id];
    if (const Json& claimed = logged_member(logged_member(record, "claimed"), "conversation_id");
        claimed.is_string())
      action.conversation =
          dump_json(Json::array({logged_member(record, "uid"), logged_member(record, "principal"), claimed}));
    if (const auto known = conversations_.find(action.conversation); known != conversations_.end())
      action.labels = known->second;
    for (const Json& name : logged_member(record, "held_labels")) give(action, named(name));
  } else if (type == "action_end") {
    running_.erase(id);
  } else if (type == "label" && logged_member(record, "kind") != "tool") {
    // A tool's label is logged ahead of the call that gave it, and follow() gives it again.
    give(running_[id], named(logged_member(record, "name")));
  }
}

void LabelTrail::follow(const Json& record, policy::LoggedOperation& operation) {
  const auto action = running_.find(dump_json(logged_member(record, "action_id")));
  if (action == running_.end()) return;
  operation.labels = action->second.labels;
  if (const Json& arguments = logged_member(record, "arguments"); arguments.is_string())
    operation.arguments = arguments;
  if (operation.verdict == policy::Verdict::kAllow)
    give(action->second, replayer_.labels_given_by(operation));
}

}  // namespace cordon::cli
