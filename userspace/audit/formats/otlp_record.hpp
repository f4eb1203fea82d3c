// A record as OpenTelemetry's data model has it, whatever the encoding.
#pragma once

#include <array>
#include <string>
#include <utility>

#include "userspace/audit/describe.hpp"
#include "userspace/audit/formats/event.hpp"

namespace cordon::audit {

struct OtlpAttribute {
  enum Kind { kText, kFlag, kWhole, kReal, kTexts };

  std::string_view prefix, name;  // together, its key
  Kind kind;
  Field field;
};

inline std::pair<int, std::string_view> otlp_severity(const Record& record) {
  constexpr std::array<std::pair<int, std::string_view>, 4> kSeverities = {
      {{9, "INFO"}, {10, "INFO2"}, {13, "WARN"}, {17, "ERROR"}}};
  return kSeverities[static_cast<std::size_t>(severity_of(record))];
}

inline OtlpAttribute::Kind otlp_kind(const Record& record, const FieldSpec& spec) {
  if (spec.type == FieldType::kFlag) return OtlpAttribute::kFlag;
  if (spec.type != FieldType::kNumber)
    return is_array(record, spec) ? OtlpAttribute::kTexts : OtlpAttribute::kText;
  const bool fractional = spec.name.ends_with("_ms") || spec.name.ends_with("_s");
  return fractional || record.integer(spec.field, UINT64_MAX) > INT64_MAX ? OtlpAttribute::kReal
                                                                          : OtlpAttribute::kWhole;
}

template <typename Visit>
void for_each_otlp_attribute(const Record& record, Visit visit) {
  constexpr std::pair<std::string_view, Field> kStandard[] = {
      {"log.record.uid", Field::kId},
      {"gen_ai.tool.call.id", Field::kToolCallId},
      {"gen_ai.conversation.id", Field::kConversationId}};
  for (const auto& [name, field] : kStandard)
    if (record.has(field)) visit(OtlpAttribute{"", name, OtlpAttribute::kText, field});
  for (const FieldSpec& spec : kExportedFields)
    if (is_detail(record, spec))
      visit(OtlpAttribute{"cordon.", spec.name, otlp_kind(record, spec), spec.field});
}

}  // namespace cordon::audit
