#include "userspace/audit/entry.hpp"

#include <utility>

#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

constexpr std::size_t kMaxStringBytes = 64 << 10;
constexpr std::size_t kMaxListBytes = 256 << 10;

template <Type kEntry>
EntryOf<kEntry> operation_entry(const Violation& operation) {
  using enum Field;
  const std::string target = escape_name(operation.target);
  std::string reason = operation.reason;
  EntryOf<kEntry> entry;
  if (quotes_path(operation.operation, reason)) {
    entry.private_members.add(kReason, reason);
    const std::size_t path = reason.find(" /") + 1;
    reason.replace(path, reason.find(' ', path) - path, "request");
  }
  entry.set(kKind, operation.kind)
      .set(kOperation, operation.operation)
      .set(kTarget, target)
      .set(kRule, operation.rule)
      .set(kEnforcer, operation.enforcer)
      .set(kCount, operation.count)
      .set(kTargetBase64, target == operation.target ? "" : base64_encode(operation.target))
      .set(kNewTarget, escape_name(operation.new_target))
      .set(kLine, operation.line.value_or(0))
      .set_after_call(operation.after_call)
      .set(kReason, reason)
      .set(kRuleReason, operation.rule_reason)
      .set(kRuleOwner, operation.rule_owner)
      .set(kError, operation.error);
  if (!operation.labels.empty()) entry.members.add(kLabels, operation.labels);
  return entry;
}

}  // namespace

Members Members::from_text(std::string text) {
  Members members;
  members.text_ = std::move(text);
  return members;
}

void Members::add(Field field, std::string_view text) {
  begin(field);
  add_string(text);
  end();
}

void Members::add(Field field, const std::vector<std::string>& list) {
  begin(field);
  const std::size_t limit = length_ == Length::kWhole ? SIZE_MAX : text_.size() + kMaxListBytes;
  text_ += '[';
  auto item = list.begin();
  for (; item != list.end() && text_.size() <= limit; ++item) {
    if (item != list.begin()) text_ += ',';
    add_string(*item);
  }
  shortened_ |= item != list.end();
  text_ += ']';
  end();
}

void Members::add(Field field, const std::vector<HeldLabel>& labels) { add_json(field, dump_json(labels)); }

void Members::add(Field field, double number) { add_json(field, dump_json(number)); }

void Members::add(const Members& more) {
  text_ += more.text_;
  parent_ = {};
  shortened_ |= more.shortened_;
}

void Members::add_json(Field field, std::string_view json) {
  begin(field);
  text_ += json;
  end();
}

void Members::begin(Field field) {
  const FieldSpec& spec = spec_of(field);
  const std::string_view previous = std::exchange(parent_, spec.parent());
  if (text_.empty()) text_.reserve(512);
  if (parent_.empty())
    text_ += ',';
  else if (parent_ == previous)
    text_.back() = ',';  // reopens their object
  else
    text_.append(",\"").append(parent_).append("\":{");
  text_.append("\"").append(spec.key()).append("\":");
}

void Members::add_string(std::string_view text) {
  if (text.size() <= kMaxStringBytes || length_ == Length::kWhole) return append_json_string(text_, text);
  append_json_string(text_, shorten(text, kMaxStringBytes));
  shortened_ = true;
}

Entry violation_entry(const Violation& violation, bool repeat) {
  return std::move(operation_entry<Type::kViolation>(violation)
                       .set(Field::kTrial, violation.trial)
                       .set(Field::kRepeat, repeat));
}

Entry access_entry(const Violation& access) { return operation_entry<Type::kAccess>(access); }

Entry unwritten_entry(std::uint64_t count) {
  return GapEntry().set(Field::kReason, "records could not be written").set(Field::kCount, count);
}

}  // namespace cordon::audit
