#include "userspace/common/json_member.hpp"

#include <algorithm>
#include <istream>

#include "userspace/common/json.hpp"

namespace cordon {
namespace {

// Lets the parser read from memory, and says how far it has come.
class TrackedText : public std::streambuf {
 public:
  explicit TrackedText(std::string_view text) {
    char* const first = const_cast<char*>(text.data());
    setg(first, first, first + text.size());
  }
  std::size_t position() const { return gptr() - eback(); }
};

class MemberLocator {
 public:
  MemberLocator(const TrackedText& text, std::string_view key) : text_(text), key_(key) {}

  bool key(const std::string& name) {
    if (depth_ != 1) return true;
    inside_ = name == key_;
    if (inside_) after_key = text_.position();
    return true;
  }
  bool start_object(std::size_t) { return ++depth_ > 0; }
  bool start_array(std::size_t) { return ++depth_ > 0; }
  bool end_object() { return end_container(); }
  bool end_array() { return end_container(); }
  bool null() { return end_value(); }
  bool boolean(bool) { return end_value(); }
  bool string(const std::string&) { return end_value(); }
  bool binary(const Json::binary_t&) { return end_value(); }
  // The parser reads one character past a number.
  bool number_integer(std::int64_t) { return end_value(1); }
  bool number_unsigned(std::uint64_t) { return end_value(1); }
  bool number_float(double, const std::string&) { return end_value(1); }
  static bool parse_error(std::size_t, const std::string&, const std::exception&) { return false; }

  std::size_t after_key = 0;
  std::size_t after_value = 0;

 private:
  bool end_container() {
    --depth_;
    return end_value();
  }

  bool end_value(std::size_t overshoot = 0) {
    if (depth_ == 1 && inside_) after_value = text_.position() - overshoot;
    return true;
  }

  const TrackedText& text_;
  std::string_view key_;
  std::size_t depth_ = 0;
  bool inside_ = false;
};

}  // namespace

std::string member_text(std::string_view object, std::string_view key) {
  TrackedText text(object);
  std::istream stream(&text);
  MemberLocator member(text, key);
  Json::sax_parse(stream, &member);
  if (member.after_value <= member.after_key) return "";
  const std::size_t first = object.find_first_not_of(" \t\r\n:", member.after_key);
  return std::string(object.substr(first, member.after_value - first));
}

std::string one_line(std::string json) {
  std::ranges::replace_if(
      json, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return json;
}

}  // namespace cordon
