// ArcSight Common Event Format, version 0.
#include <fmt/format.h>

#include "userspace/audit/describe.hpp"
#include "userspace/audit/formats/event.hpp"
#include "userspace/audit/formats/format.hpp"
#include "userspace/common/run_length.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

// `separator` is | in the header and = in the extension.
void append_cef_escaped(std::string& out, std::string_view text, char separator) {
  for (const char c : printable(text)) {
    if (c == '\\' || c == separator) out += '\\';
    out += c;
  }
}

void add_cef_pair(std::string& out, std::string_view key, std::string_view value) {
  if (value.empty()) return;
  out.append(" ").append(key).append("=");
  const auto special = [](auto byte) { return kUnprintable(byte) | (byte == '\\') | (byte == '='); };
  const std::size_t plain = run_length(value, special);
  out += value.substr(0, plain);
  value.remove_prefix(plain);
  if (value.empty()) return;
  // The extension has its own spelling for the two line endings.
  for (std::size_t end = 0; (end = value.find_first_of("\r\n")) != std::string_view::npos;
       value.remove_prefix(end + 1)) {
    append_cef_escaped(out, value.substr(0, end), '=');
    out += value[end] == '\n' ? "\\n" : "\\r";
  }
  append_cef_escaped(out, value, '=');
}

void add_cef_subject(std::string& out, const Record& record) {
  const Subject subject = subject_of(record);
  if (subject == Subject::kFile || subject == Subject::kProgram) {
    add_cef_pair(out, record.has(Field::kNewTarget) ? "oldFilePath" : "filePath", record[Field::kTarget]);
    add_cef_pair(out, "filePath", record[Field::kNewTarget]);
  }
  if (subject == Subject::kTool) add_cef_pair(out, "destinationServiceName", tool_of(record));
  if (subject != Subject::kConnection && subject != Subject::kRequest) return;
  const Destination to(record);
  const bool ipv6 = to.ip.find(':') != std::string_view::npos;
  add_cef_pair(out, "dhost", to.name);
  add_cef_pair(out, ipv6 ? "c6a3" : "dst", to.ip);
  if (ipv6) add_cef_pair(out, "c6a3Label", "Destination IPv6 Address");
  if (to.port) add_cef_pair(out, "dpt", std::to_string(*to.port));
}

}  // namespace

void append_cef(std::string& out, const Record& record, std::string_view host) {
  using enum Field;
  constexpr std::pair<std::string_view, Field> kStandard[] = {
      {"cat", kKind},        {"suid", kUid},     {"suser", kPrincipal},      {"cnt", kCount},
      {"reason", kReason},   {"request", kPath}, {"requestMethod", kMethod}, {"out", kBytesSent},
      {"in", kBytesReceived}};
  constexpr std::pair<std::string_view, Field> kCustom[] = {
      {"cs1", kActionId}, {"cs2", kToolCallId},   {"cs3", kRule},          {"cs4", kPolicySha256},
      {"cs5", kAgent},    {"cs6", kPrev},         {"cn1", kSeq},           {"cn2", kLine},
      {"cn3", kExitCode}, {"flexString1", kCode}, {"flexString2", kLabels}};
  constexpr std::pair<std::string_view, Field> kVendors[] = {{"CordonRuleReason", kRuleReason},
                                                             {"CordonRuleOwner", kRuleOwner},
                                                             {"CordonFiles", kFiles},
                                                             {"CordonNewFiles", kNewFiles},
                                                             {"CordonControllerId", kControllerId},
                                                             {"CordonStatus", kStatus},
                                                             {"CordonCeilingsSha256", kCeilingsSha256},
                                                             {"CordonMeaningSha256", kMeaningSha256},
                                                             {"CordonProfiles", kProfiles},
                                                             {"CordonEnforcers", kEnforcers},
                                                             {"CordonStale", kStale}};
  std::string name(record.type());
  for (const Field part : {kKind, kOperation})
    if (record.has(part)) name.append(" ").append(record[part]);
  out += "CEF:0|Cordon|Cordon|" CORDON_VERSION "|";
  append_cef_escaped(out, record.type(), '|');
  out += '|';
  append_cef_escaped(out, name, '|');
  out += fmt::format("|{}|rt={}", std::array{1, 3, 6, 8}[static_cast<std::size_t>(severity_of(record))],
                     epoch_milliseconds(record));
  add_cef_pair(out, "dvchost", host);
  add_cef_pair(out, "act",
               std::array{"", "allowed", "denied", "observed"}[static_cast<std::size_t>(verdict_of(record))]);
  add_cef_pair(out, "outcome", has_failed(record) ? "failure" : "success");
  add_cef_subject(out, record);
  for (const auto& [key, field] : kStandard) add_cef_pair(out, key, record[field]);
  for (const auto& [key, field] : kCustom) {
    if (!record.has(field)) continue;
    add_cef_pair(out, key, record[field]);
    add_cef_pair(out, std::string(key) + "Label", spec_of(field).name);
  }
  // The standard's custom strings are all taken, and it allows further keys under a vendor's name.
  for (const auto& [key, field] : kVendors) add_cef_pair(out, key, record[field]);
  add_cef_pair(out, "msg", describe(record));
  // Last, because the last value loses its trailing spaces.
  add_cef_pair(out, "externalId", record[kId]);
}

}  // namespace cordon::audit
