// Open Cybersecurity Schema Framework 1.8.0, with the host and security_control profiles.
#include <algorithm>

#include "userspace/audit/describe.hpp"
#include "userspace/audit/formats/event.hpp"
#include "userspace/audit/formats/format.hpp"

namespace cordon::audit {
namespace {

constexpr int kOcsfOther = 99;

struct OcsfType {
  int class_uid;
  int activity_id;
};

// Required attributes must be there even when the record has nothing for them.
std::string_view or_unknown(std::string_view text) { return text.empty() ? "unknown" : text; }

int ocsf_file_activity(std::string_view operation) {
  constexpr std::pair<std::string_view, int> kActivities[] = {
      {"read", 2},   {"write", 3},  {"create", 1},  {"link", 1},     {"list", 2}, {"truncate", 3},
      {"remove", 4}, {"rename", 5}, {"setattr", 6}, {"setxattr", 6}, {"stat", 8}, {"getxattr", 8}};
  for (const auto& [name, id] : kActivities)
    if (name == operation) return id;
  return kOcsfOther;
}

void add_ocsf_file(JsonWriter& json, std::string_view path, std::string_view key = "file") {
  json.open(key).text("name", or_unknown(file_name_of(path))).text("path", path).number("type_id", 0).close();
}

void add_ocsf_destination(JsonWriter& json, const Record& record) {
  const Destination to(record);
  json.open("dst_endpoint").text("hostname", to.ip.empty() ? or_unknown(to.name) : to.name).text("ip", to.ip);
  if (to.port) json.number("port", *to.port);
  json.close();
  if (!record.has(Field::kBytesSent) && !record.has(Field::kBytesReceived)) return;
  json.open("traffic").whole_number("bytes_out", record, Field::kBytesSent);
  json.whole_number("bytes_in", record, Field::kBytesReceived).close();
}

int add_ocsf_request(JsonWriter& json, const Record& record) {
  constexpr std::array<std::string_view, 9> kMethods = {"CONNECT", "DELETE", "GET",   "HEAD", "OPTIONS",
                                                        "POST",    "PUT",    "TRACE", "PATCH"};
  const auto method = std::ranges::find(kMethods, record[Field::kMethod]);
  json.open("http_request").text("http_method", method == kMethods.end() ? "" : *method);
  json.open("url").text("path", or_unknown(record[Field::kPath])).close("}}");
  if (const std::uint64_t status = record.integer(Field::kHttpStatus); status > 0 && status < 1000)
    json.open("http_response").number("code", status).close();
  return method == kMethods.end() ? kOcsfOther : static_cast<int>(method - kMethods.begin()) + 1;
}

// Writes the attributes that belong to the record's class.
OcsfType add_ocsf_class(JsonWriter& json, const Record& record, std::string_view host) {
  using enum Field;
  const std::string_view operation = record[kOperation];
  switch (subject_of(record)) {
    case Subject::kFile:
      add_ocsf_file(json, record[kTarget]);
      if (record.has(kNewTarget)) add_ocsf_file(json, record[kNewTarget], "file_result");
      return {1001, ocsf_file_activity(operation)};
    case Subject::kProgram:
      add_ocsf_file(json.open("process").text("uid", or_unknown(record[kActionId])), record[kTarget]);
      json.text("cmd_line", record[kArgv]).close();
      return {1007, 1};
    case Subject::kAction:  // not Script Activity, which requires the code
      json.open("process")
          .text("uid", or_unknown(record[kActionId]))
          .text("cmd_line", command_line_of(record))
          .close();
      json.whole_number("exit_code", record, kExitCode);
      return {1007, record.is(Type::kActionStart) ? 1 : 2};
    case Subject::kConnection:
      add_ocsf_destination(json, record);
      return {4001, operation == "bind" || operation == "listen" ? 7 : operation == "send" ? 6 : 1};
    case Subject::kRequest:
      add_ocsf_destination(json, record);
      return {4002, add_ocsf_request(json, record)};
    case Subject::kTool:
      json.open("api").text("operation", or_unknown(tool_of(record))).close();
      json.open("src_endpoint").text("hostname", host).close();
      return {6003, kOcsfOther};
    case Subject::kPolicy:
      json.open("entity").text("uid", or_unknown(record[kPolicySha256])).number("type_id", 5).close();
      return {3004, 3};
    case Subject::kController:
      json.open("app").text("name", "Cordon").text("vendor_name", "Cordon").text("version", record[kRelease]);
      json.text("uid", record[kControllerId]).close();
      return {6002, record.is(Type::kControllerStart) ? 3 : record.is(Type::kHeartbeat) ? kOcsfOther : 4};
    case Subject::kFinding:
      json.open("finding_info").text("uid", or_unknown(record[kId]));
      json.text("title", record.is(Type::kGap) ? "Gap in the audit log" : "Code flagged by the screen")
          .close();
      return {2004, 1};
    case Subject::kOther:
      break;
  }
  return {0, kOcsfOther};
}

void add_ocsf_verdict(JsonWriter& json, const Record& record) {
  const Verdict verdict = verdict_of(record);
  if (verdict == Verdict::kNone) return;
  json.number("action_id", verdict == Verdict::kAllowed ? 1 : verdict == Verdict::kDenied ? 2 : 3);
  json.number("disposition_id", verdict == Verdict::kAllowed ? 1 : verdict == Verdict::kDenied ? 2 : 17);
  json.open("policy")
      .text("uid", or_unknown(record[Field::kPolicySha256]))
      .text("name", record[Field::kRule])
      .text("desc", record[Field::kRuleReason]);
  if (record.has(Field::kRuleOwner)) json.open("group").text("name", record[Field::kRuleOwner]).close();
  json.close();
}

}  // namespace

void append_ocsf(std::string& out, const Record& record, std::string_view host) {
  using enum Field;
  JsonWriter json(out);
  json.open().number("time", epoch_milliseconds(record)).text("message", describe(record));
  const auto [class_uid, activity_id] = add_ocsf_class(json, record, host);
  json.number("category_uid", class_uid / 1000)
      .number("class_uid", class_uid)
      .number("activity_id", activity_id);
  if (activity_id == kOcsfOther)
    json.text("activity_name", record.has(kOperation) ? record[kOperation] : record.type());
  json.number("type_uid", class_uid * 100 + activity_id);
  json.number("severity_id", static_cast<int>(severity_of(record)) + 1);
  // In a finding, 1 means new.
  json.number("status_id", subject_of(record) != Subject::kFinding && has_failed(record) ? 2 : 1);
  if (record.integer(kCount) <= INT32_MAX) json.whole_number("count", record, kCount);
  add_ocsf_verdict(json, record);

  json.open("actor").text("app_name", "cordon");
  if (record.has(kUid)) json.open("user").text("uid", record[kUid]).text("name", record[kPrincipal]).close();
  if (record.has(kActionId)) json.open("process").text("uid", record[kActionId]).close();
  json.close().open("device").text("hostname", host).number("type_id", 0).close();
  json.open("metadata")
      .text("version", "1.8.0")
      .text("uid", record[kId])
      .text("correlation_uid", record[kActionId]);
  if (record.seq() <= INT32_MAX) json.whole_number("sequence", record, kSeq);
  json.text("event_code", record.type()).raw("profiles", R"(["host","security_control"])");
  json.raw("product", R"({"name":"Cordon","vendor_name":"Cordon","version":")" CORDON_VERSION R"("})")
      .close();
  json.details("unmapped", record).close();
}

}  // namespace cordon::audit
