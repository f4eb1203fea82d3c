#include "userspace/audit/formats/event.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/utsname.h>

#include <utility>

#include "userspace/audit/formats/format.hpp"
#include "userspace/common/host_port.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

bool is_ip_address(std::string_view text) {
  constexpr std::size_t kLongestInOcsf = 40;
  if (text.empty() || text.size() > kLongestInOcsf || text.find('\0') != std::string_view::npos) return false;
  in6_addr address{};
  return inet_pton(text.find(':') == std::string_view::npos ? AF_INET : AF_INET6, std::string(text).c_str(),
                   &address) == 1;
}

bool is_trace_id(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos &&
         text.find_first_not_of('0') != std::string_view::npos;
}

}  // namespace

// An export spends much of its time here, so the key and its punctuation go in with one change of size.
void JsonWriter::begin(std::string_view key) {
  const std::size_t start = out_.size() + (std::exchange(first_, false) ? 0 : 1);
  out_.resize(start + (key.empty() ? 0 : key.size() + 3), ',');
  if (key.empty()) return;
  char* const text = &out_[start];
  text[0] = text[key.size() + 1] = '"';
  key.copy(text + 1, key.size());
  text[key.size() + 2] = ':';
}

JsonWriter& JsonWriter::close(std::string_view brackets) {
  out_ += brackets;
  first_ = false;
  return *this;
}

JsonWriter& JsonWriter::text(std::string_view key, std::string_view value) {
  if (value.empty()) return *this;
  begin(key);
  append_json_string(out_, value);
  return *this;
}

JsonWriter& JsonWriter::raw(std::string_view key, std::string_view json) {
  if (json.empty()) return *this;
  begin(key);
  out_ += json;
  first_ = json.back() == '{' || json.back() == '[';
  return *this;
}

JsonWriter& JsonWriter::number(std::string_view key, std::int64_t value) {
  const fmt::format_int digits(value);
  return raw(key, {digits.data(), digits.size()});
}

JsonWriter& JsonWriter::whole_number(std::string_view key, const Record& record, Field field) {
  return record.integer(field, UINT64_MAX) > INT64_MAX ? *this : raw(key, record[field]);
}

JsonWriter& JsonWriter::details(std::string_view key, const Record& record) {
  open(key);
  for (const FieldSpec& spec : kExportedFields) {
    if (!is_detail(record, spec)) continue;
    if (is_array(record, spec)) {
      open_array(spec.name);
      for (const std::string_view item : exported_items(record, spec.field)) text({}, item);
      close("]");
      continue;
    }
    const bool literal = spec.type == FieldType::kNumber || spec.type == FieldType::kFlag;
    literal ? raw(spec.name, record[spec.field]) : text(spec.name, record[spec.field]);
  }
  return close();
}

bool is_detail(const Record& record, const FieldSpec& spec) {
  using enum Field;
  return record.has(spec.field) && spec.field != kTime && spec.field != kId && spec.field != kCodeOffset;
}

bool is_array(const Record& record, const FieldSpec& spec) {
  using enum Field;
  constexpr FieldSet kArrays = {kNewFiles, kCommands, kProfiles, kStale};
  return kArrays.has(spec.field) || (spec.field == kFiles && record.is(Type::kAccess));
}

std::vector<std::string_view> exported_items(const Record& record, Field field) {
  std::vector<std::string_view> items = record.items(field);
  std::size_t kept = 0;
  for (std::size_t end = 0; kept < items.size() && end + items[kept].size() <= record[field].size(); ++kept)
    end += items[kept].size() + 1;
  items.resize(kept);
  return items;
}

Subject subject_of(const Record& record) {
  using enum Subject;
  const Type type = record.known_type();
  const std::string_view kind = record[Field::kKind];
  if (type == Type::kViolation || type == Type::kAccess)
    return kind == "file"      ? kFile
           : kind == "exec"    ? kProgram
           : kind == "network" ? kConnection
           : kind == "tool"    ? kTool
                               : kFinding;
  if (type == Type::kActionStart || type == Type::kActionEnd) return kAction;
  if (type == Type::kToolCall) return kTool;
  if (type == Type::kEgress) return record.has(Field::kMethod) ? kRequest : kConnection;
  if (type == Type::kPolicyLoad) return kPolicy;
  if (type == Type::kControllerStart || type == Type::kControllerStop || type == Type::kHeartbeat)
    return kController;
  return type == Type::kGap ? kFinding : kOther;
}

Destination::Destination(const Record& record) : name(record[Field::kTarget]) {
  const HostAndPort split = split_host_port(name).value_or(HostAndPort{name});
  port = split.port;
  name = split.host;
  if (is_ip_address(name)) {
    ip = name;
    name = {};
  } else if (is_ip_address(record[Field::kAddress])) {
    ip = record[Field::kAddress];
  }
}

Trace::Trace(const Record& record) {
  const std::string_view parent = record[Field::kTraceparent];
  if (parent.size() < 55 || parent[2] != '-' || parent[35] != '-' || parent[52] != '-') return;
  if (!is_trace_id(parent.substr(3, 32)) || !is_trace_id(parent.substr(36, 16))) return;
  trace_id = parent.substr(3, 32);
  span_id = parent.substr(36, 16);
}

std::string_view tool_of(const Record& record) {
  return record[record.has(Field::kTool) ? Field::kTool : Field::kTarget];
}

std::string_view command_line_of(const Record& record) {
  return record[record.has(Field::kArgv) ? Field::kArgv : Field::kProgram];
}

std::string_view file_name_of(std::string_view path) {
  return path.ends_with('/') ? path : path.substr(path.rfind('/') + 1);
}

std::int64_t epoch_milliseconds(const Record& record) {
  return std::chrono::floor<std::chrono::milliseconds>(record.time()).time_since_epoch().count();
}

Format find_format(std::string_view name) {
  return name == "ocsf"  ? append_ocsf
         : name == "ecs" ? append_ecs
         : name == "cef" ? append_cef
         : name == "csv" ? append_csv
                         : nullptr;
}

std::string this_host() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

}  // namespace cordon::audit
