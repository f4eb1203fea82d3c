// What the formats have in common.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/audit/record.hpp"

namespace cordon::audit {

// Appends JSON as it is described, with no tree in between. Keys are the caller's literals; an empty key
// means an element of an array.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& open(std::string_view key = {}) { return raw(key, "{"); }
  JsonWriter& open_array(std::string_view key) { return raw(key, "["); }
  JsonWriter& close(std::string_view brackets = "}");
  // These leave out a value that is empty.
  JsonWriter& text(std::string_view key, std::string_view value);
  JsonWriter& raw(std::string_view key, std::string_view json);
  JsonWriter& number(std::string_view key, std::int64_t value);
  JsonWriter& whole_number(std::string_view key, const Record& record, Field field);
  // An object of the record's fields under their own names, but for those that every format maps.
  JsonWriter& details(std::string_view key, const Record& record);

 private:
  void begin(std::string_view key);

  std::string& out_;
  bool first_ = true;
};

bool is_detail(const Record& record, const FieldSpec& spec);
// Whether a list is exported item by item, so that a search can match one. The others are joined by spaces.
bool is_array(const Record& record, const FieldSpec& spec);
// The whole items that are left of a list that may have been shortened.
std::vector<std::string_view> exported_items(const Record& record, Field field);

// What a record is about, which decides its class in each format.
enum class Subject {
  kAction,
  kFile,
  kProgram,
  kConnection,
  kRequest,
  kTool,
  kPolicy,
  kController,
  kFinding,
  kOther
};
Subject subject_of(const Record& record);

// A network target, taken apart. The action chose it, so it may be anything.
struct Destination {
  explicit Destination(const Record& record);

  std::string_view name;  // empty if the target is an address
  std::string_view ip;
  std::optional<std::uint16_t> port;
};

// From a well-formed W3C traceparent; otherwise empty.
struct Trace {
  explicit Trace(const Record& record);

  std::string_view trace_id;
  std::string_view span_id;
};

std::string_view tool_of(const Record& record);
// The program alone, unless its arguments were asked for.
std::string_view command_line_of(const Record& record);
std::string_view file_name_of(std::string_view path);
std::int64_t epoch_milliseconds(const Record& record);

}  // namespace cordon::audit
