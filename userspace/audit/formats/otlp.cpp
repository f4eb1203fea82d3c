// OTLP's JSON encoding.
#include "userspace/audit/formats/otlp.hpp"

#include "base/error.hpp"
#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/formats/otlp_record.hpp"
#include "userspace/common/json.hpp"

namespace cordon::audit {
namespace {

void add_otlp_attribute(JsonWriter& json, const Record& record, const OtlpAttribute& attribute) {
  const std::string_view value = record[attribute.field];
  json.raw({}, R"({"key":")").close(attribute.prefix).close(attribute.name).close("\"").open("value");
  switch (attribute.kind) {
    case OtlpAttribute::kText:
      json.text("stringValue", value);
      break;
    case OtlpAttribute::kFlag:
      json.raw("boolValue", value);
      break;
    case OtlpAttribute::kWhole:
      json.text("intValue", value);
      break;
    case OtlpAttribute::kReal:
      json.raw("doubleValue", value);
      break;
    case OtlpAttribute::kTexts:
      json.open("arrayValue").open_array("values");
      for (const std::string_view item : exported_items(record, attribute.field))
        json.open().text("stringValue", item).close();
      json.close("]}");
  }
  json.close("}}");
}

std::string otlp_json_request(std::span<const OtlpResource> resources) {
  if (resources.empty()) return "{}";
  std::string body;
  JsonWriter json(body);
  json.open().open_array("resourceLogs");
  for (const OtlpResource& resource : resources) {
    json.open().open("resource").open_array("attributes");
    json.open().text("key", "service.name").open("value").text("stringValue", "cordon").close("}}");
    json.open().text("key", "host.name").open("value").text("stringValue", resource.host).close("}}]}");
    json.open_array("scopeLogs").open();
    json.open("scope").text("name", "cordon").text("version", CORDON_VERSION).close();
    json.open_array("logRecords");
    for (const std::string_view record : resource.records) json.raw({}, record);
    json.close("]}]}");
  }
  json.close("]}");
  return body;
}

std::optional<OtlpPartialSuccess> otlp_json_partial_success(const std::string& answer) {
  Json body;
  try {
    body = parse_json(answer);
  } catch (const Error&) {
    return {};
  }
  if (!body.contains("partialSuccess")) return {};
  const Json& partial = body["partialSuccess"];
  if (!partial.is_object()) return OtlpPartialSuccess();
  const Json count = partial.value("rejectedLogRecords", Json(0));
  return OtlpPartialSuccess{
      count.is_string() ? std::stoull(count.get<std::string>()) : count.get<std::uint64_t>(),
      partial.value("errorMessage", "")};
}

}  // namespace

const OtlpEncoding kOtlpJson = {"application/json", otlp_json_request, otlp_json_partial_success,
                                R"({"resourceLogs":"is this a collector?")"};

void append_otlp(std::string& out, const Record& record, std::string_view) {
  const auto [number, name] = otlp_severity(record);
  const Trace trace(record);
  JsonWriter json(out);
  json.open().text("timeUnixNano", std::to_string(record.time().time_since_epoch().count()) + "000");
  json.number("severityNumber", number)
      .text("severityText", name)
      .text("eventName", "cordon." + std::string(record.type()));
  json.text("traceId", trace.trace_id).text("spanId", trace.span_id);
  json.open("body").text("stringValue", describe(record)).close().open_array("attributes");
  for_each_otlp_attribute(
      record, [&](const OtlpAttribute& attribute) { add_otlp_attribute(json, record, attribute); });
  json.close("]}");
}

}  // namespace cordon::audit
