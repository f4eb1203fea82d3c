// OTLP's protobuf encoding. The field numbers are those of opentelemetry-proto.
#include <boost/algorithm/hex.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/formats/otlp.hpp"
#include "userspace/audit/formats/otlp_record.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

using Message = protozero::pbf_writer;
using Tag = protozero::pbf_tag_type;
constexpr auto kDelimited = protozero::pbf_wire_type::length_delimited;

// clang-format off
namespace proto {
struct AnyValue { enum : Tag { kString = 1, kBool, kInt, kDouble, kArray }; };
struct ArrayValue { enum : Tag { kValues = 1 }; };
struct KeyValue { enum : Tag { kKey = 1, kValue }; };
struct LogRecord { enum : Tag { kTime = 1, kSeverityNumber, kSeverityText, kBody = 5, kAttributes, kTraceId = 9,
                                kSpanId, kEventName = 12 }; };
struct Scope { enum : Tag { kName = 1, kVersion }; };
struct ScopeLogs { enum : Tag { kScope = 1, kLogRecords }; };
struct Resource { enum : Tag { kAttributes = 1 }; };
struct ResourceLogs { enum : Tag { kResource = 1, kScopeLogs }; };
struct Request { enum : Tag { kResourceLogs = 1 }; };
struct Response { enum : Tag { kPartialSuccess = 1 }; };
struct PartialSuccess { enum : Tag { kRejected = 1, kMessage }; };
struct Status { enum : Tag { kMessage = 2 }; };
}  // namespace proto
// clang-format on

// A decoder refuses a whole request for one string that is not UTF-8.
void add_proto_string(Message& message, Tag tag, std::string_view text) {
  is_utf8(text) ? message.add_string(tag, text.data(), text.size())
                : message.add_string(tag, escape_invalid_utf8(text));
}

void add_proto_text_value(Message& parent, Tag tag, std::string_view text) {
  Message value(parent, tag);
  add_proto_string(value, proto::AnyValue::kString, text);
}

void add_proto_attribute(Message& log, const Record& record, const OtlpAttribute& attribute) {
  Message pair(log, proto::LogRecord::kAttributes);
  pair.add_bytes_vectored(proto::KeyValue::kKey, attribute.prefix, attribute.name);
  Message value(pair, proto::KeyValue::kValue);
  switch (attribute.kind) {
    case OtlpAttribute::kText:
      return add_proto_string(value, proto::AnyValue::kString, record[attribute.field]);
    case OtlpAttribute::kFlag:
      return value.add_bool(proto::AnyValue::kBool, true);
    case OtlpAttribute::kWhole:
      return value.add_uint64(proto::AnyValue::kInt, record.integer(attribute.field));
    case OtlpAttribute::kReal:
      return value.add_double(proto::AnyValue::kDouble, record.real(attribute.field));
    case OtlpAttribute::kTexts:
      Message array(value, proto::AnyValue::kArray);
      for (const std::string_view item : exported_items(record, attribute.field))
        add_proto_text_value(array, proto::ArrayValue::kValues, item);
  }
}

void add_proto_resource(Message& logs, std::string_view host) {
  Message resource(logs, proto::ResourceLogs::kResource);
  for (const auto& [key, text] :
       {std::pair<const char*, std::string_view>("service.name", "cordon"), {"host.name", host}}) {
    Message pair(resource, proto::Resource::kAttributes);
    pair.add_string(proto::KeyValue::kKey, key);
    add_proto_text_value(pair, proto::KeyValue::kValue, text);
  }
}

void add_proto_scope(Message& logs) {
  Message scope(logs, proto::ScopeLogs::kScope);
  scope.add_string(proto::Scope::kName, "cordon");
  scope.add_string(proto::Scope::kVersion, CORDON_VERSION);
}

std::string otlp_protobuf_request(std::span<const OtlpResource> resources) {
  std::string body;
  Message request(body);
  for (const OtlpResource& resource : resources) {
    Message resource_logs(request, proto::Request::kResourceLogs);
    add_proto_resource(resource_logs, resource.host);
    Message scope_logs(resource_logs, proto::ResourceLogs::kScopeLogs);
    add_proto_scope(scope_logs);
    for (const std::string_view record : resource.records)
      scope_logs.add_message(proto::ScopeLogs::kLogRecords, record.data(), record.size());
  }
  return body;
}

// The answer has no other field, so one that has is some other server's page.
std::optional<OtlpPartialSuccess> otlp_protobuf_partial_success(const std::string& answer) try {
  protozero::pbf_reader response(answer);
  if (!response.next() || response.tag() != proto::Response::kPartialSuccess ||
      response.wire_type() != kDelimited)
    return {};
  OtlpPartialSuccess found;
  for (protozero::pbf_reader partial = response.get_message(); partial.next();) {
    if (partial.tag() == proto::PartialSuccess::kRejected &&
        partial.wire_type() == protozero::pbf_wire_type::varint) {
      found.rejected = partial.get_uint64();
    } else if (partial.tag() == proto::PartialSuccess::kMessage && partial.wire_type() == kDelimited) {
      found.message = partial.get_string();
    } else {
      return {};
    }
  }
  return response.next() ? std::nullopt : std::optional(found);
} catch (const protozero::exception&) {
  return {};
}

}  // namespace

// The malformed request is a field that claims more bytes than follow.
const OtlpEncoding kOtlpProtobuf = {"application/x-protobuf", otlp_protobuf_request,
                                    otlp_protobuf_partial_success, "\n\x7fis this a collector?"};

std::string otlp_status_message(const std::string& answer) try {
  protozero::pbf_reader status(answer);
  return status.next(proto::Status::kMessage, kDelimited) ? status.get_string() : answer;
} catch (const protozero::exception&) {
  return answer;
}

void append_otlp_protobuf(std::string& out, const Record& record, std::string_view) {
  const auto [number, name] = otlp_severity(record);
  Message log(out);
  log.add_fixed64(proto::LogRecord::kTime,
                  static_cast<std::uint64_t>(record.time().time_since_epoch().count()) * 1000);
  log.add_enum(proto::LogRecord::kSeverityNumber, number);
  add_proto_string(log, proto::LogRecord::kSeverityText, name);
  add_proto_string(log, proto::LogRecord::kEventName, "cordon." + std::string(record.type()));
  if (const Trace trace(record); !trace.trace_id.empty()) {
    log.add_bytes(proto::LogRecord::kTraceId, boost::algorithm::unhex(std::string(trace.trace_id)));
    log.add_bytes(proto::LogRecord::kSpanId, boost::algorithm::unhex(std::string(trace.span_id)));
  }
  add_proto_text_value(log, proto::LogRecord::kBody, describe(record));
  for_each_otlp_attribute(
      record, [&](const OtlpAttribute& attribute) { add_proto_attribute(log, record, attribute); });
}

}  // namespace cordon::audit
