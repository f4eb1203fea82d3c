#include "userspace/audit/record.hpp"

#include <charconv>
#include <vector>

#include "userspace/common/json_scanner.hpp"

namespace cordon::audit {

class Record::Handler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
 public:
  explicit Handler(Record& record) : record_(record) {}

  bool Key(const char* text, rapidjson::SizeType size, bool) {
    const std::string_view key(text, size);
    field_ = nullptr;
    if (depth_ == 1) {
      parent_ = key;
      field_ = find({}, key);
    } else if (depth_ == 2 && !parent_.empty()) {
      field_ = find(parent_, key);
    }
    return true;
  }
  bool String(const char* text, rapidjson::SizeType size, bool) {
    if (list_ == nullptr) return set(FieldType::kText, {text, size});
    record_.lists_.append(record_.lists_.size() > list_start_ ? " " : "").append(text, size);
    value(*list_) = std::string_view(record_.lists_).substr(list_start_);
    return true;
  }
  bool RawNumber(const char* text, rapidjson::SizeType size, bool) {
    return set(FieldType::kNumber, {text, size});
  }
  bool Bool(bool on) { return set(FieldType::kFlag, on ? "true" : ""); }
  bool StartObject() { return enter(); }
  bool EndObject(rapidjson::SizeType) { return leave(); }
  bool StartArray() {
    if (depth_ == 1 && field_ != nullptr && field_->type == FieldType::kList) {
      list_ = field_;
      list_start_ = record_.lists_.size();
    }
    return depth_ > 0 && enter();
  }
  bool EndArray(rapidjson::SizeType) { return leave(); }

 private:
  static constexpr std::size_t kLongestKey = 32;
  static constexpr int kMaxDepth = 32;

  struct Name {
    std::string_view parent, key;
    const FieldSpec* spec;
  };
  using Names = std::array<std::vector<Name>, kLongestKey + 1>;

  static Names names_by_key_size() {
    Names names;
    for (const FieldSpec& spec : kFields) {
      const std::size_t dot = spec.name.find('.');
      const std::string_view key = spec.name.substr(dot + 1);
      names.at(key.size())
          .push_back({dot == std::string_view::npos ? "" : spec.name.substr(0, dot), key, &spec});
    }
    return names;
  }

  static const FieldSpec* find(std::string_view parent, std::string_view key) {
    static const Names names = names_by_key_size();
    if (key.size() > kLongestKey) return nullptr;
    for (const Name& name : names[key.size()])
      if (name.key[0] == key[0] && name.key == key && name.parent == parent) return name.spec;
    return nullptr;
  }
  std::string_view& value(const FieldSpec& spec) {
    return record_.values_[static_cast<std::size_t>(spec.field)];
  }
  bool set(FieldType type, std::string_view text) {
    if (field_ != nullptr && field_->type == type) value(*field_) = text;
    return true;
  }
  bool enter() {
    field_ = nullptr;
    return ++depth_ <= kMaxDepth;
  }
  bool leave() {
    field_ = list_ = nullptr;
    --depth_;
    return true;
  }

  Record& record_;
  int depth_ = 0;
  std::string_view parent_;
  const FieldSpec* field_ = nullptr;
  const FieldSpec* list_ = nullptr;
  std::size_t list_start_ = 0;
};

bool Record::parse(std::string_view line) {
  values_ = {};
  lists_.clear();
  lists_.reserve(line.size());
  Handler handler(*this);
  if (JsonScanner(text_).scan(line, handler).IsError()) return false;
  const std::optional<Time> time = parse_time((*this)[Field::kTime]);
  time_ = time.value_or(Time());
  return time && seq() > 0 && has(Field::kType);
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

void Record::attach_code(std::string code) {
  code_ = std::move(code);
  values_[static_cast<std::size_t>(Field::kCode)] = code_;
}

void Record::shorten_texts(std::size_t limit) {
  for (const FieldSpec& spec : kFields) {
    std::string_view& value = values_[static_cast<std::size_t>(spec.field)];
    if (spec.type == FieldType::kNumber || value.size() <= limit) continue;
    std::size_t size = limit;
    while (size > 0 && (value[size] & 0xc0) == 0x80) --size;
    value = value.substr(0, size);
    values_[static_cast<std::size_t>(Field::kShortened)] = "true";
  }
}

}  // namespace cordon::audit
