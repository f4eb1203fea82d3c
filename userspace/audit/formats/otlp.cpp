// An OpenTelemetry log record, in OTLP's JSON encoding.
#include "userspace/audit/describe.hpp"
#include "userspace/audit/formats/event.hpp"
#include "userspace/audit/formats/format.hpp"

namespace cordon::audit {
namespace {

void add_otlp_text(JsonWriter& json, std::string_view key, std::string_view value) {
  if (!value.empty()) json.open().text("key", key).open("value").text("stringValue", value).close("}}");
}

void add_otlp_field(JsonWriter& json, const Record& record, const FieldSpec& spec) {
  const std::string_view value = record[spec.field];
  json.raw({}, R"({"key":"cordon.)").close(spec.name).close("\"").open("value");
  const bool fractional = spec.field == Field::kDurationMs || spec.field == Field::kTimeout;
  if (spec.type == FieldType::kFlag)
    json.raw("boolValue", value);
  else if (spec.type != FieldType::kNumber)
    json.text("stringValue", value);
  else if (fractional || record.integer(spec.field, UINT64_MAX) > INT64_MAX)
    json.raw("doubleValue", value);
  else
    json.text("intValue", value);
  json.close("}}");
}

}  // namespace

void append_otlp(std::string& out, const Record& record, std::string_view) {
  constexpr std::array<std::pair<int, std::string_view>, 4> kSeverities = {
      {{9, "INFO"}, {10, "INFO2"}, {13, "WARN"}, {17, "ERROR"}}};
  const auto [number, name] = kSeverities[static_cast<std::size_t>(severity_of(record))];
  const Trace trace(record);
  JsonWriter json(out);
  json.open().text("timeUnixNano", std::to_string(record.time().time_since_epoch().count()) + "000");
  json.number("severityNumber", number)
      .text("severityText", name)
      .text("eventName", "cordon." + std::string(record.type()));
  json.text("traceId", trace.trace_id).text("spanId", trace.span_id);
  json.open("body").text("stringValue", describe(record)).close().open_array("attributes");
  add_otlp_text(json, "log.record.uid", record[Field::kId]);
  add_otlp_text(json, "gen_ai.tool.call.id", record[Field::kToolCallId]);
  add_otlp_text(json, "gen_ai.conversation.id", record[Field::kConversationId]);
  for (const FieldSpec& spec : kExportedFields)
    if (is_detail(record, spec)) add_otlp_field(json, record, spec);
  json.close("]}");
}

}  // namespace cordon::audit
