#include "userspace/common/json.hpp"

#include <unordered_map>
#include <vector>

#include "base/error.hpp"
#include "userspace/common/text.hpp"

namespace cordon {
namespace {

// The library's own builder has no depth limit, and searches an ordered object anew for each key.
class BoundedBuilder {
 public:
  explicit BoundedBuilder(std::size_t max_depth) : max_depth_(max_depth) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_object(std::size_t) { return open(); }
  bool start_array(std::size_t) { return open(); }
  bool key(std::string& key) {
    open_.back().keys.push_back(std::move(key));
    return true;
  }
  bool end_array() { return add(close().values); }
  bool end_object() {
    Container done = close();
    Json::object_t members;
    members.reserve(done.keys.size());
    const bool wide = done.keys.size() > kWideObject;
    std::unordered_map<std::string_view, Json*> seen;
    for (std::size_t i = 0; i < done.keys.size(); ++i) {
      if (!wide) {
        members[done.keys[i]] = std::move(done.values[i]);
        continue;
      }
      Json*& slot = seen[done.keys[i]];
      if (slot == nullptr) slot = &members.emplace_back(done.keys[i], nullptr).second;
      *slot = std::move(done.values[i]);
    }
    return add(std::move(members));
  }
  bool parse_error(std::size_t, const std::string&, const Json::exception& error) {
    const std::string_view message = error.what();
    problem = "is not valid JSON: " + inert(shorten(message.substr(message.find("] ") + 2), 200));
    return false;
  }

  Json root;
  std::string problem;

 private:
  static constexpr std::size_t kWideObject = 16;
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    (open_.empty() ? root : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }
  bool open() {
    open_.emplace_back();
    if (open_.size() <= max_depth_) return true;
    problem = "is nested more than " + std::to_string(max_depth_) + " levels deep";
    return false;
  }
  Container close() {
    Container done = std::move(open_.back());
    open_.pop_back();
    return done;
  }

  std::size_t max_depth_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view what, JsonLimits limits) {
  if (text.size() > limits.bytes)
    throw Error(std::string(what) + " is larger than " + std::to_string(limits.bytes) + " bytes");
  // The library takes a NUL for the end of the text and would ignore the rest.
  if (text.find('\0') != std::string_view::npos)
    throw Error(std::string(what) + " is not valid JSON: it holds a NUL byte (is it UTF-16?)");
  BoundedBuilder builder(limits.depth);
  if (!Json::sax_parse(text, &builder)) throw Error(std::string(what) + " " + builder.problem);
  return std::move(builder.root);
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void to_json(Json& json, const Violation& violation) {
  json = {{"kind", violation.kind},
          {"operation", violation.operation},
          {"target", escape_invalid_utf8(violation.target)},
          {"rule", violation.rule},
          {"enforcer", violation.enforcer},
          {"count", violation.count}};
  if (!is_utf8(violation.target)) json["target_base64"] = base64_encode(violation.target);
  if (violation.line) json["line"] = *violation.line;
  if (const auto& call = violation.after_call)
    json["after_call"] = {{"seq", call->seq}, {"tool", call->tool}};
  if (!violation.reason.empty()) json["reason"] = violation.reason;
  if (violation.trial) json["trial"] = true;
}

void from_json(const Json& json, Violation& violation) {
  violation = {.kind = json.at("kind"),
               .operation = json.at("operation"),
               .target = json.at("target"),
               .rule = json.at("rule"),
               .enforcer = json.at("enforcer"),
               .count = json.at("count"),
               .reason = json.value("reason", ""),
               .trial = json.value("trial", false)};
  if (json.contains("target_base64")) violation.target = base64_decode(json.value("target_base64", ""));
  if (json.contains("line")) violation.line = json.at("line").get<std::uint32_t>();
  if (const auto call = json.find("after_call"); call != json.end())
    violation.after_call = CallReference{call->at("seq"), call->at("tool")};
}

}  // namespace cordon
