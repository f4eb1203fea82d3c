#include "userspace/audit/record.hpp"

#include <algorithm>
#include <charconv>
#include <vector>

#include "userspace/audit/describe.hpp"
#include "userspace/common/json_scanner.hpp"

namespace cordon::audit {
namespace {

struct FieldName {
  std::string_view parent, key;
  const FieldSpec* spec = nullptr;
};

constexpr std::size_t kNameSlots = 512;

constexpr std::size_t first_slot_of(std::string_view key) {
  return (key.size() * 67 + static_cast<std::size_t>(key.front() * 19 + key.back())) % kNameSlots;
}

// A hash table, in which a name has the first free slot from its own on.
constexpr auto kFieldNames = [] {
  std::array<FieldName, kNameSlots> names{};
  for (const FieldSpec& spec : kFields) {
    std::size_t slot = first_slot_of(spec.key());
    while (!names[slot].key.empty()) slot = (slot + 1) % kNameSlots;
    names[slot] = {spec.parent(), spec.key(), &spec};
  }
  return names;
}();

const FieldSpec* find_field(std::string_view parent, std::string_view key) {
  if (key.empty()) return nullptr;
  for (std::size_t slot = first_slot_of(key);; slot = (slot + 1) % kNameSlots) {
    const FieldName& name = kFieldNames[slot];
    if (name.spec == nullptr || (name.key == key && name.parent == parent)) return name.spec;
  }
}

}  // namespace

// Points a record's values at the members of one JSON object, as the parser meets them.
class Record::Handler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
 public:
  Handler(Record& record, std::string& lists) : record_(record), lists_(lists) {}

  bool Key(const char* text, rapidjson::SizeType size, bool) {
    const std::string_view key(text, size);
    field_ = nullptr;
    key_ = key;
    if (depth_ == 1) {
      parent_ = key;
      field_ = find_field({}, key);
    } else if (depth_ == 2 && !parent_.empty()) {
      field_ = find_field(parent_, key);
    }
    return true;
  }
  bool String(const char* text, rapidjson::SizeType size, bool) {
    if (list_ == nullptr) return set(FieldType::kText, {text, size});
    if (is_in_label()) return set_label({text, size});
    record_.items_.emplace_back(list_->field, std::string_view(text, size));
    lists_.append(lists_.size() > list_start_ ? " " : "").append(text, size);
    record_.value(list_->field) = std::string_view(lists_).substr(list_start_);
    return true;
  }
  bool RawNumber(const char* text, rapidjson::SizeType size, bool) {
    return set(FieldType::kNumber, {text, size});
  }
  bool Bool(bool on) { return set(FieldType::kFlag, on ? "true" : ""); }
  bool StartObject() {
    if (!enter()) return false;
    if (list_ != nullptr && list_->field == Field::kLabels && depth_ == 3) record_.labels_.emplace_back();
    return true;
  }
  bool EndObject(rapidjson::SizeType) { return leave(); }
  bool StartArray() {
    if (depth_ == 1 && field_ != nullptr && field_->type == FieldType::kList) {
      list_ = field_;
      list_start_ = lists_.size();
    }
    return depth_ > 0 && enter();
  }
  bool EndArray(rapidjson::SizeType) { return leave(); }

 private:
  static constexpr int kMaxDepth = 32;

  bool set(FieldType type, std::string_view text) {
    if (field_ != nullptr && field_->type == type) record_.value(field_->field) = text;
    return true;
  }
  bool is_in_label() const {
    return list_->field == Field::kLabels && depth_ == 3 && !record_.labels_.empty();
  }
  bool set_label(std::string_view text) {
    LabelSource& label = record_.labels_.back();
    if (key_ == "name") label.name = text;
    if (key_ == "kind") label.kind = text;
    if (key_ == "target") label.target = text;
    if (key_ == "tool_call_id") label.tool_call_id = text;
    if (key_ == "action_id") label.action_id = text;
    return true;
  }
  bool enter() {
    field_ = nullptr;
    return ++depth_ <= kMaxDepth;
  }
  bool leave() {
    field_ = nullptr;
    if (--depth_ <= 1) list_ = nullptr;
    return true;
  }

  Record& record_;
  std::string& lists_;
  int depth_ = 0;
  std::string_view parent_, key_;
  const FieldSpec* field_ = nullptr;
  const FieldSpec* list_ = nullptr;
  std::size_t list_start_ = 0;
};

bool Record::read(std::string_view json, Source& source) {
  source.lists.clear();
  source.lists.reserve(json.size());
  Handler handler(*this, source.lists);
  return !JsonScanner(source.text).scan(json, handler).IsError();
}

bool Record::parse(std::string_view line) {
  values_ = {};
  items_.clear();
  labels_.clear();
  if (!read(line, line_)) return false;
  labels_text_.clear();
  for (const LabelSource& label : labels_)
    labels_text_ += (labels_text_.empty() ? "" : "; ") + describe(label);
  value(Field::kLabels) = labels_text_;
  withhold();
  type_ = static_cast<Type>(std::ranges::find(kTypeNames, type()) - kTypeNames.begin());
  const std::optional<Time> time = parse_time((*this)[Field::kTime]);
  time_ = time.value_or(Time());
  return time && seq() > 0 && has(Field::kType);
}

void Record::withhold() {
  using enum Field;
  withheld_.clear();
  const auto take = [this](Field field) { withheld_.emplace_back(field, std::exchange(value(field), {})); };
  if (has(kArgv) && value(kLanguage) == "program") value(kProgram) = items(kArgv).front();
  for (const Field field : kPrivateFields)
    if (has(field)) take(field);
  if (quotes_path(value(kOperation), value(kReason))) take(kReason);
}

void Record::reveal(std::string_view kept) {
  for (const auto& [field, text] : withheld_) value(field) = text;
  if (!kept.empty()) read(kept, kept_);
}

std::vector<std::string_view> Record::items(Field field) const {
  std::vector<std::string_view> found;
  if (!has(field)) return found;
  for (const auto& [list, item] : items_)
    if (list == field) found.push_back(item);
  return found;
}

std::uint64_t Record::integer(Field field, std::uint64_t otherwise) const {
  const std::string_view text = (*this)[field];
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? value : otherwise;
}

double Record::real(Field field) const {
  const std::string_view text = (*this)[field];
  double value = 0;
  std::from_chars(text.begin(), text.end(), value);
  return value;
}

void Record::attach(Field field, std::string text) {
  value(field) = (field == Field::kCode ? code_ : code_error_) = std::move(text);
}

void Record::shorten_texts(std::size_t limit) {
  for (const FieldSpec& spec : kExportedFields) {
    std::string_view& text = value(spec.field);
    if (spec.type == FieldType::kNumber || text.size() <= limit) continue;
    std::size_t size = limit;
    while (size > 0 && (text[size] & 0xc0) == 0x80) --size;
    text = text.substr(0, size);
    value(Field::kShortened) = "true";
  }
}

}  // namespace cordon::audit
