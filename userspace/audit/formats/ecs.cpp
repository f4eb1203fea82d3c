// Elastic Common Schema 9.4.0.
#include "userspace/audit/describe.hpp"
#include "userspace/audit/formats/event.hpp"
#include "userspace/audit/formats/format.hpp"

namespace cordon::audit {
namespace {

struct EcsClass {
  std::string_view category;
  std::string_view type;
};

void add_ecs_destination(JsonWriter& json, const Record& record) {
  const Destination to(record);
  json.open("destination").text("domain", to.name).text("ip", to.ip);
  if (to.port) json.number("port", *to.port);
  json.close();
}

std::string_view ecs_file_type(std::string_view operation) {
  constexpr std::pair<std::string_view, std::string_view> kChanges[] = {
      {"create", "creation"}, {"link", "creation"}, {"remove", "deletion"}, {"write", "change"},
      {"truncate", "change"}, {"rename", "change"}, {"setattr", "change"},  {"setxattr", "change"}};
  for (const auto& [name, type] : kChanges)
    if (name == operation) return type;
  return "access";
}

// Writes the field sets that belong to the record's subject.
EcsClass add_ecs_subject(JsonWriter& json, const Record& record) {
  using enum Field;
  switch (subject_of(record)) {
    case Subject::kFile:
      json.open("file").text("path", record[kTarget]).text("name", file_name_of(record[kTarget])).close();
      return {"file", record.is(Type::kAccess) ? ecs_file_type(record[kOperation]) : "access"};
    case Subject::kProgram:
      json.open("process").text("executable", record[kTarget]).text("command_line", record[kArgv]).close();
      return {"process", "start"};
    case Subject::kAction:
      json.open("process").text("entity_id", record[kActionId]).text("command_line", command_line_of(record));
      json.whole_number("exit_code", record, kExitCode).close();
      return {"process", record.is(Type::kActionStart) ? "start" : "end"};
    case Subject::kRequest:
      json.open("http").open("request").text("method", record[kMethod]).close();
      json.open("response").whole_number("status_code", record, kHttpStatus).close("}}");
      json.open("url").text("path", record[kPath]).close();
      [[fallthrough]];
    case Subject::kConnection:
      add_ecs_destination(json, record);
      return {"network", "connection"};
    case Subject::kTool:
      return {"api", "access"};
    case Subject::kPolicy:
      return {"configuration", "change"};
    case Subject::kController:
      json.open("process").text("entity_id", record[kControllerId]).whole_number("pid", record, kPid).close();
      return {"process", record.is(Type::kControllerStart) ? "start"
                         : record.is(Type::kHeartbeat)     ? "info"
                                                           : "end"};
    case Subject::kFinding:
    case Subject::kOther:
      break;
  }
  return {"host", "info"};
}

}  // namespace

void append_ecs(std::string& out, const Record& record, std::string_view host) {
  using enum Field;
  JsonWriter json(out);
  json.open()
      .text("@timestamp", record[kTime])
      .raw("ecs", R"({"version":"9.4.0"})")
      .text("message", describe(record));
  const EcsClass event = add_ecs_subject(json, record);
  const bool violation = record.is(Type::kViolation), denied = verdict_of(record) == Verdict::kDenied;
  json.open("event").text("id", record[kId]).whole_number("sequence", record, kSeq);
  json.text("kind", violation ? "alert" : "event").text("action", record.type());
  // ECS expects "denied" with intrusion_detection, and not with file or process alone.
  json.open_array("category")
      .text({}, event.category)
      .text({}, violation ? "intrusion_detection" : "")
      .close("]");
  json.open_array("type").text({}, event.type).text({}, denied ? "denied" : "").close("]");
  json.text("outcome", has_failed(record) ? "failure" : "success").text("reason", record[kReason]);
  json.number("severity", std::array{0, 21, 47, 73}[static_cast<std::size_t>(severity_of(record))]);
  json.text("module", "cordon").text("dataset", "cordon.audit").close();
  json.open("host").text("name", host).close();
  if (record.has(kUid)) json.open("user").text("id", record[kUid]).text("name", record[kPrincipal]).close();
  if (record.has(kRule)) {
    json.open("rule").text("id", record[kRule]).text("version", record[kPolicySha256]);
    if (record.has(kRuleOwner)) json.open_array("author").text({}, record[kRuleOwner]).close("]");
    json.text("description", record[kRuleReason]).close();
  }
  if (const Trace trace(record); !trace.trace_id.empty())
    json.open("trace").text("id", trace.trace_id).close().open("span").text("id", trace.span_id).close();
  if (record.has(kToolCallId)) {
    json.open("gen_ai").open("tool").text("name",
                                          subject_of(record) == Subject::kTool ? tool_of(record) : "");
    json.open("call").text("id", record[kToolCallId]).close("}}}");
  }
  json.details("cordon", record).close();
}

}  // namespace cordon::audit
