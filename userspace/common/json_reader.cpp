// Builds Json from the scanner's events. The parser that comes with Json has no limits, and searches an
// ordered object anew for each key.
#include <fmt/format.h>
#include <rapidjson/error/en.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>
#include <unordered_map>

#include "base/error.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/json_member.hpp"
#include "userspace/common/json_scanner.hpp"
#include "userspace/common/run_length.hpp"
#include "userspace/common/text.hpp"

namespace cordon {
namespace {

// The library says what it expected. For the slips of a file that was typed or pasted, this says what it met.
const char* syntax_problem(std::string_view text, rapidjson::ParseResult error) {
  const std::string_view rest = text.substr(error.Offset());
  const std::size_t last = text.substr(0, error.Offset()).find_last_not_of(" \t\r\n");
  if (text.find('\0') != std::string_view::npos) return "It holds a NUL byte (is it UTF-16?)";
  if (rest.starts_with('/') || rest.starts_with('#')) return "JSON has no comments.";
  if (rest.starts_with("```")) return "A Markdown fence is not part of the JSON.";
  if ((rest.starts_with('}') || rest.starts_with(']')) && last != std::string::npos && text[last] == ',')
    return "A comma comes before this closing bracket.";
  if (!rest.empty() && rest[0] < 0)
    return "A character such as a curly quote or a no-break space is outside a string.";
  return rapidjson::GetParseError_En(error.Code());
}

// Owns the unfinished tree of one text, in which the member at the end of `path` is left as text.
class TreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TreeBuilder> {
 public:
  TreeBuilder(std::string_view text, std::span<const std::string_view> path, JsonLimits limits)
      : text_(text), path_(path), limits_(limits) {
    constexpr std::size_t kUsualMembers = 16;
    keys_.reserve(kUsualMembers);
    values_.reserve(kUsualMembers);
  }

  // Returns what is wrong with the text.
  std::optional<std::string> read() {
    const rapidjson::ParseResult result = scanner_.scan(text_, *this);
    if (!result.IsError()) return {};
    if (depth_ > limits_.depth) return fmt::format("is nested more than {} levels deep", limits_.depth);
    if (count_ > limits_.values) return fmt::format("holds more than {} values", limits_.values);
    const std::string_view before = text_.substr(0, result.Offset());
    return fmt::format("is not valid JSON at line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
                       before.size() - before.rfind('\n'),
                       problem_ != nullptr ? problem_ : syntax_problem(text_, result));
  }

  Json take_root() { return std::move(values_.back()); }
  std::string_view member() const { return member_; }

  bool Null() { return skipping_ ? skip() : add(nullptr); }
  bool Bool(bool value) { return skipping_ ? skip() : add(value); }
  bool RawNumber(const char* text, rapidjson::SizeType size, bool) {
    if (leaves_member()) return end_member(scanner_.offset_of(text) + size);
    return skipping_ || add_whole<std::uint64_t>(text, size) || add_whole<std::int64_t>(text, size) ||
           add_real(text);
  }
  bool String(const char* text, rapidjson::SizeType size, bool) {
    if (!is_text({text, size})) return false;
    if (leaves_member()) return end_member(end_of_string(text));
    return skipping_ || add(std::string(text, size));
  }
  bool Key(const char* text, rapidjson::SizeType size, bool) {
    if (!skipping_) follow_path(keys_.emplace_back(text, size));
    return is_text({text, size});
  }
  bool StartObject() { return ++depth_ <= limits_.depth; }
  bool StartArray() { return ++depth_ <= limits_.depth; }

  bool EndArray(rapidjson::SizeType count) {
    --depth_;
    if (skipping_) return skip();
    Json::array_t items(std::move_iterator(values_.end() - count), std::move_iterator(values_.end()));
    values_.resize(values_.size() - count);
    return add(std::move(items));
  }

  bool EndObject(rapidjson::SizeType count) {
    --depth_;
    if (skipping_) return skip();
    Json::object_t members = gather(std::span(keys_).last(count), std::span(values_).last(count));
    keys_.resize(keys_.size() - count);
    values_.resize(values_.size() - count);
    return add(std::move(members));
  }

 private:
  static Json::object_t gather(std::span<const std::string_view> keys, std::span<Json> values) {
    constexpr std::size_t kWideObject = 16;
    Json::object_t members;
    members.reserve(keys.size());
    std::unordered_map<std::string_view, Json*> seen;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (keys.size() <= kWideObject) {
        members[std::string(keys[i])] = std::move(values[i]);
        continue;
      }
      Json*& slot = seen[keys[i]];
      if (slot == nullptr) slot = &members.emplace_back(keys[i], nullptr).second;
      *slot = std::move(values[i]);
    }
    return members;
  }

  bool add(Json value) {
    if (++count_ > limits_.values) return false;
    values_.push_back(std::move(value));
    return true;
  }

  template <typename Whole>
  bool add_whole(const char* text, std::size_t size) {
    Whole value = 0;
    const auto [end, error] = std::from_chars(text, text + size, value);
    return error == std::errc() && end == text + size && add(value);
  }

  bool add_real(const char* text) {
    const double value = std::strtod(text, nullptr);
    return std::isfinite(value) ? add(value) : refuse("A number is too large.");
  }

  bool is_text(std::string_view bytes) { return is_utf8(bytes) || refuse("A string is not UTF-8."); }

  bool refuse(const char* problem) {
    problem_ = problem;
    return false;
  }

  void follow_path(std::string_view key) {
    followed_ = std::min(followed_, depth_ - 1);
    if (followed_ != depth_ - 1 || followed_ == path_.size() || key != path_[followed_]) return;
    member_ = {};
    skipping_ = ++followed_ == path_.size();
    after_key_ = end_of_string(std::to_address(key.begin()));
  }

  // The scanner gives a string without its escapes, so its size does not say where it ends in the text.
  std::size_t end_of_string(const char* scanned) const {
    std::size_t at = scanner_.offset_of(scanned);
    while (text_[at += run_length(text_.substr(at), kEscapedInJson)] == '\\') at += 2;
    return at + 1;
  }

  // Whether the value that has just ended is the whole member that gets no tree.
  bool leaves_member() const { return skipping_ && depth_ == path_.size(); }
  bool skip() { return !leaves_member() || end_member(scanner_.offset()); }

  bool end_member(std::size_t end) {
    skipping_ = false;
    member_ = text_.substr(0, end).substr(text_.find_first_not_of(" \t\r\n:", after_key_));
    return add(nullptr);
  }

  std::string_view text_;
  std::span<const std::string_view> path_;
  JsonLimits limits_;
  std::string scanned_;
  JsonScanner scanner_{scanned_};
  std::size_t count_ = 0;  // of the values in the tree
  std::size_t depth_ = 0;
  // Of the objects and arrays that are open, outermost first.
  std::vector<std::string_view> keys_;
  std::vector<Json> values_;
  std::size_t followed_ = 0;  // how many keys of the path lead to where the reader is
  bool skipping_ = false;
  std::size_t after_key_ = 0;
  std::string_view member_;
  const char* problem_ = nullptr;
};

}  // namespace

ParsedAround parse_around(std::string_view text, std::initializer_list<std::string_view> path,
                          std::string_view what, JsonLimits limits) {
  if (text.size() > limits.bytes) throw Error(fmt::format("{} is larger than {} bytes", what, limits.bytes));
  TreeBuilder builder(without_byte_order_mark(text), path, limits);
  if (const auto problem = builder.read()) throw Error(fmt::format("{} {}", what, *problem));
  return {builder.take_root(), builder.member()};
}

Json parse_json(std::string_view text, std::string_view what, JsonLimits limits) {
  return parse_around(text, {}, what, limits).rest;
}

std::string member_text(std::string_view object, std::string_view key) {
  TreeBuilder builder(object, {&key, 1}, {});
  builder.read();
  return std::string(builder.member());
}

std::string one_line(std::string json) {
  for (const char line_break : {'\n', '\r'})
    for (std::size_t at = 0; (at = json.find(line_break, at)) != std::string::npos;) json[at] = ' ';
  return json;
}

}  // namespace cordon
