#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "userspace/audit/schema.hpp"
#include "userspace/common/time.hpp"

namespace cordon::audit {

// One of a violation's labels, and what gave it.
struct LabelSource {
  std::string_view name, kind, target, tool_call_id, action_id;
};

// One parsed line, reused from line to line so that a scan allocates nothing.
class Record {
 public:
  Record() = default;
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;

  // False unless `line` is a JSON object with a seq, a time and a type. A field of the wrong type reads as
  // absent, and so does a private one until reveal().
  bool parse(std::string_view line);

  // Empty if absent. A number is its JSON text, a flag that is set is "true", and a list is joined by spaces.
  std::string_view operator[](Field field) const { return values_[static_cast<std::size_t>(field)]; }
  bool has(Field field) const { return !(*this)[field].empty(); }
  // `otherwise` if the field is not a whole number from zero up.
  std::uint64_t integer(Field field, std::uint64_t otherwise = 0) const;
  double real(Field field) const;

  // The items of a list, which may hold spaces.
  std::vector<std::string_view> items(Field field) const;
  // kLabels is these in words.
  const std::vector<LabelSource>& labels() const { return labels_; }

  std::uint64_t seq() const { return integer(Field::kSeq); }
  std::string_view type() const { return (*this)[Field::kType]; }
  Type known_type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  Time time() const { return time_; }
  // Release 0.1 named no host.
  std::string_view host_or(std::string_view otherwise) const {
    return has(Field::kHost) ? (*this)[Field::kHost] : otherwise;
  }

  // Adds the private fields: those in the line, where release 0.1 wrote them, and those of the object `kept`.
  void reveal(std::string_view kept);
  // For kCode and kCodeError, which are never in the log.
  void attach(Field field, std::string text);
  // Cuts every text to `limit` bytes, and sets the flag `shortened` if any was longer.
  void shorten_texts(std::size_t limit);

 private:
  class Handler;
  // A JSON object that the values point into.
  struct Source {
    std::string text;   // unescaped in place
    std::string lists;  // never reallocates during a parse
  };

  std::string_view& value(Field field) { return values_[static_cast<std::size_t>(field)]; }
  bool read(std::string_view json, Source& source);
  void withhold();

  Source line_, kept_;
  std::string code_, code_error_, labels_text_;
  std::vector<LabelSource> labels_;
  std::vector<std::pair<Field, std::string_view>> items_, withheld_;
  std::array<std::string_view, kFields.size()> values_;
  Time time_;
  Type type_ = Type::kUnknown;
};

}  // namespace cordon::audit
