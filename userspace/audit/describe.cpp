#include "userspace/audit/describe.hpp"

#include "userspace/common/run_length.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

// Bytes past ASCII count too: some of them spell a space.
bool is_bare_word(std::string_view text) {
  const auto divides = [](auto byte) {
    return kUnprintable(byte) | (byte == ' ') | (byte == '"') | (byte == '=');
  };
  return !text.empty() && run_length(text, divides) == text.size();
}

// Appends each field that is present, after its label.
void add_words(std::string& text, const Record& record,
               std::initializer_list<std::pair<std::string_view, Field>> words) {
  for (const auto& [label, field] : words) {
    if (!record.has(field)) continue;
    text.append(" ").append(label);
    is_bare_word(record[field]) ? text += record[field] : text += one_word(record[field]);
  }
}

}  // namespace

std::string one_word(std::string_view text) {
  if (std::string shown = printable(text); is_bare_word(shown)) return shown;
  std::string quoted = "\"";
  for (const char c : text) c == '"' || c == '\\' ? quoted.append({'\\', c}) : quoted.append({c});
  return printable(quoted + '"');
}

std::string describe(const Record& record) {
  using enum Field;
  const Type type = record.known_type();
  std::string text;
  text.reserve(160);
  if (type == Type::kViolation || type == Type::kAccess) {
    text += type == Type::kAccess ? "allowed" : record.has(kTrial) ? "would deny" : "denied";
    add_words(text, record,
              {{"", kKind},
               {"", kOperation},
               {"", kTarget},
               {"to=", kNewTarget},
               {"", kArgv},
               {"commands=", kCommands},
               {"rule=", kRule},
               {"owner=", kRuleOwner},
               {"by=", kEnforcer},
               {"line=", kLine},
               {"after=", kAfterCallTool}});
    if (record.has(kFiles)) text += " files=" + std::to_string(record.items(kFiles).size());
    for (const LabelSource& label : record.labels()) text += " label=" + one_word(label.name);
    if (record.has(kRepeat) || record.integer(kCount) > 1)
      add_words(text, record, {{record.has(kRepeat) ? "again=" : "count=", kCount}});
  } else if (type == Type::kActionStart) {
    text += "started";
    add_words(text, record,
              {{"", kLanguage},
               {"", record.has(kArgv) ? kArgv : kProgram},
               {"uid=", kUid},
               {"principal=", kPrincipal},
               {"agent=", kAgent},
               {"labels=", kHeldLabels},
               {"profile=", kProfile}});
  } else if (type == Type::kActionEnd) {
    text += "ended";
    add_words(text, record,
              {{"", kStatus}, {"exit=", kExitCode}, {"ms=", kDurationMs}, {"violations=", kViolations}});
  } else if (type == Type::kSessionStart || type == Type::kSessionEnd) {
    text += type == Type::kSessionStart ? "started session" : "ended session";
    add_words(text, record,
              {{"", kSession},
               {"", kStatus},
               {"id=", kSessionId},
               {"uid=", kUid},
               {"principal=", kPrincipal},
               {"actions=", kCount}});
  } else if (type == Type::kControllerStart || type == Type::kHeartbeat || type == Type::kControllerStop) {
    text += type == Type::kControllerStart ? "started controller"
            : type == Type::kHeartbeat     ? "heartbeat of controller"
                                           : "stopped controller";
    add_words(text, record,
              {{"", kControllerId},
               {"", kStatus},
               {"version=", kRelease},
               {"pid=", kPid},
               {"actions=", kActions},
               {"sessions=", kSessions},
               {"enforcers=", kEnforcers},
               {"stale=", kStale}});
  } else if (type == Type::kLabel) {
    text += "gained the label";
    add_words(text, record, {{"", kName}, {"from ", kKind}});
    if (record[kKind] != "request") add_words(text, record, {{"", kTarget}});
  } else if (type == Type::kToolCall) {
    text += "called";
    add_words(text, record,
              {{"", kTool}, {"", kStatus}, {"ms=", kDurationMs}, {"line=", kLine}, {"approval=", kApproval}});
  } else if (type == Type::kEgress) {
    text += "egress";
    add_words(text, record,
              {{"", kOperation},
               {"", kTarget},
               {"", kMethod},
               {"", kPath},
               {"status=", kHttpStatus},
               {"sent=", kBytesSent},
               {"received=", kBytesReceived}});
  } else if (type == Type::kPolicyLoad) {
    text += record.has(kError) ? "refused policy" : "loaded policy";
    add_words(text, record, {{"", kPolicySha256}, {"profile=", kProfile}, {"files=", kFiles}});
  } else if (type == Type::kTemplateBuild) {
    text += "built a template";
    add_words(text, record, {{"of ", kInterpreter}, {"preload=", kPreload}});
  } else {
    text += one_word(record.type());
    add_words(text, record, {{"count=", kCount}, {"sink=", kSink}, {"removed_through=", kRemovedThrough}});
  }
  add_words(text, record, {{"reason=", kReason}, {"error=", kError}, {"occurred=", kOccurred}});
  return text;
}

std::string describe(const LabelSource& label) {
  std::string text = one_word(label.name);
  if (!label.kind.empty()) text += " from " + one_word(label.kind);
  if (!label.target.empty() && label.kind != "request") text += " " + one_word(label.target);
  if (!label.tool_call_id.empty()) return text + " in tool call " + one_word(label.tool_call_id);
  return label.action_id.empty() ? text : text + " in action " + one_word(label.action_id);
}

std::string describe_with_ids(const Record& record, std::string_view where) {
  std::string text = format_time(record.time());
  if (!where.empty())
    text.append(" ").append(is_bare_word(where) ? where : std::string_view(one_word(where)));
  add_words(text, record, {{"", Field::kActionId}, {"", Field::kToolCallId}});
  return text + "  " + describe(record);
}

Severity severity_of(const Record& record) {
  if (record.is(Type::kGap) || record[Field::kStatus] == kLost) return Severity::kHigh;
  if (record.is(Type::kViolation)) {
    const std::string_view operation = record[Field::kOperation];
    const bool only_examined = operation == "stat" || operation == "getxattr";
    return record.has(Field::kTrial) || only_examined ? Severity::kLow : Severity::kMedium;
  }
  return has_failed(record) ? Severity::kLow : Severity::kInfo;
}

Verdict verdict_of(const Record& record) {
  const Type type = record.known_type();
  if (type == Type::kViolation) return record.has(Field::kTrial) ? Verdict::kObserved : Verdict::kDenied;
  if (type == Type::kToolCall)
    return record[Field::kStatus] == "denied" ? Verdict::kDenied : Verdict::kAllowed;
  return type == Type::kAccess || type == Type::kEgress ? Verdict::kAllowed : Verdict::kNone;
}

bool has_failed(const Record& record) {
  return verdict_of(record) == Verdict::kDenied || record.has(Field::kError) ||
         (record.has(Field::kStatus) && record[Field::kStatus] != "ok");
}

}  // namespace cordon::audit
