// Records on their way into the log.
#pragma once

#include <algorithm>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/audit/schema.hpp"
#include "userspace/common/violation.hpp"

namespace cordon::audit {

// Members of a JSON object as text, each after a comma.
class Members {
 public:
  // For the log, long values are shortened, so that a line stays under the readers' limit.
  enum class Length { kBounded, kWhole };
  Members() = default;
  explicit Members(Length length) : length_(length) {}

  // Of what text() gave.
  static Members from_text(std::string text);

  void add(Field field, std::string_view text);
  void add(Field field, const std::vector<std::string>& list);
  void add(Field field, const std::vector<HeldLabel>& labels);
  void add(Field field, double number);
  void add(Field field, std::integral auto number) {
    add_json(field, spec_of(field).type != FieldType::kFlag ? std::to_string(number)
                    : number                                ? "true"
                                                            : "false");
  }
  void add(const Members& more);
  std::size_t size() const { return text_.size(); }
  std::string text() const { return shortened_ ? text_ + R"(,"shortened":true)" : text_; }

 private:
  void add_json(Field field, std::string_view json);
  void begin(Field field);
  void add_string(std::string_view text);
  void end() { text_ += parent_.empty() ? "" : "}"; }

  Length length_ = Length::kBounded;
  std::string text_;
  std::string_view parent_;  // of the last member, such as "claimed"
  bool shortened_ = false;
};

// One record, but for the fields that the log adds.
struct Entry {
  Type type;
  Members members;
  // What may hold secrets is kept beside the log, for its owner alone.
  Members private_members{Members::Length::kWhole};
  std::string_view code;
};

// Builds an entry of one type. A field that the type lacks, or a value of the wrong kind, does not compile:
//   GapEntry().set(Field::kReason, "damaged lines").set(Field::kCount, 2)
template <Type kEntry>
class EntryOf : public Entry {
  template <FieldType kValue>
  struct Key {
    consteval Key(Field field) : field(field) {
      if (!spec_of(kEntry).always.has(field) && !spec_of(kEntry).optional.has(field))
        throw "not of this type";
      if (spec_of(field).type != kValue) throw "the wrong kind of value";
    }
    Field field;
  };

 public:
  EntryOf() : Entry{.type = kEntry} {}

  EntryOf& set(Key<FieldType::kText> key, std::string_view text) {
    return add(key.field, text, text.empty());
  }
  EntryOf& set(Key<FieldType::kList> key, const std::vector<std::string>& list) {
    return add(key.field, list, list.empty());
  }
  template <typename Value>
  requires std::is_arithmetic_v<Value> EntryOf& set(
      Key<std::same_as<Value, bool> ? FieldType::kFlag : FieldType::kNumber> key, Value value) {
    return add(key.field, value, value == Value());
  }
  EntryOf& set_after_call(const std::optional<CallReference>& call) {
    return call ? set(Field::kAfterCallSeq, call->seq).set(Field::kAfterCallTool, call->tool) : *this;
  }

 private:
  EntryOf& add(Field field, const auto& value, bool blank) {
    if (!blank || spec_of(kEntry).always.has(field))
      (std::ranges::count(kPrivateFields, field) > 0 ? private_members : members).add(field, value);
    return *this;
  }
};

#define CORDON_TYPE(identifier, name, always, optional) \
  using identifier##Entry = EntryOf<Type::k##identifier>;
CORDON_RECORD_TYPES(CORDON_TYPE)
#undef CORDON_TYPE

// Counts add up: write the first occurrence at once, and its repeats later as one entry with `repeat` set.
Entry violation_entry(const Violation& violation, bool repeat = false);
Entry access_entry(const Violation& access);
// The gap that counts the records that a writer could not write.
Entry unwritten_entry(std::uint64_t count);

}  // namespace cordon::audit
