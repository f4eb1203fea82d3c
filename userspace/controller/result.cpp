#include "userspace/controller/result.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::controller {
namespace {

constexpr std::array<std::string_view, 6> kStatusNames = {"ok",     "error",   "timeout",
                                                          "memory", "blocked", "cancelled"};

Status parse_status(const std::string& name) {
  const auto found = std::ranges::find(kStatusNames, name);
  if (found == kStatusNames.end()) throw Error("the result has the unknown status " + printable(name));
  return static_cast<Status>(found - kStatusNames.begin());
}

class ObjectText {
 public:
  explicit ObjectText(std::string& out) : out_(out) {}

  // Begins a member, whose value the caller appends.
  std::string& key(std::string_view name) {
    return ((out_ += std::exchange(next_, ',')) += '"').append(name) += "\":";
  }
  void text(std::string_view name, std::string_view value) { append_text(key(name), value); }
  void flag(std::string_view name, bool value) { key(name) += value ? "true" : "false"; }
  void number(std::string_view name, std::integral auto value) { key(name) += std::to_string(value); }

  template <typename Item, typename Append>
  void list(std::string_view name, const std::vector<Item>& items, Append append) {
    key(name) += '[';
    for (const Item& item : items) append(&item == items.data() ? out_ : out_ += ',', item);
    out_ += ']';
  }

  // JSON holds only text, so output that is not UTF-8 also travels exactly, beside its readable form.
  void output(const std::string& name, std::string_view bytes) {
    text(name, bytes);
    if (!is_utf8(bytes)) text(name + "_base64", base64_encode(bytes));
  }

  void end() { out_ += '}'; }

  static void append_text(std::string& out, std::string_view value) {
    append_json_string(out, value, InvalidUtf8::kReplaced);
  }

 private:
  std::string& out_;
  char next_ = '{';
};

void append_violation(std::string& out, const Violation& violation) { out += dump_json(violation); }

void append_session(std::string& out, const SessionReport& session) {
  ObjectText object(out);
  object.text("name", session.name);
  object.text("id", session.id);
  object.flag("new", session.is_new);
  if (!session.ended.empty()) object.text("ended", session.ended);
  if (!session.previous_ended.empty()) object.text("previous_ended", session.previous_ended);
  if (!session.background_output.empty())
    object.list("background_output", session.background_output, ObjectText::append_text);
  object.end();
}

void append_bundle(std::string& out, const std::string& bundle) { out += bundle; }

void append_label_name(std::string& out, const HeldLabel& label) { ObjectText::append_text(out, label.name); }

void append_call(std::string& out, const ToolCallSummary& call) {
  ObjectText object(out);
  object.number("seq", call.seq);
  object.text("tool", call.tool);
  object.text("status", call.status);
  object.end();
}

void append_file(std::string& out, const ResultFile& file) {
  ObjectText object(out);
  object.text("path", escape_name(file.path));
  object.number("size", file.size);
  object.text("media_type", file.media_type);
  if (file.content) object.text("content", base64_encode(*file.content));
  object.end();
}

std::string get_output(const Json& json, const std::string& name) {
  const auto exact = json.find(name + "_base64");
  return exact == json.end() ? json.at(name).get<std::string>() : base64_decode(exact->get<std::string>());
}

}  // namespace

std::string_view status_name(Status status) { return kStatusNames.at(static_cast<std::size_t>(status)); }

void append_json(std::string& out, const ActionResult& result) {
  constexpr std::size_t kUsualFrame = 512;
  out.reserve(out.size() + kUsualFrame + content_bytes(result));
  ObjectText object(out);
  object.text("action_id", result.action_id);
  object.text("tool_call_id", result.tool_call_id);
  if (result.session) append_session(object.key("session"), *result.session);
  object.text("status", status_name(result.status));
  object.number("exit_code", result.exit_code);
  if (result.signal) object.number("signal", result.signal);
  if (!result.reason.empty()) object.text("reason", result.reason);
  object.output("stdout", result.out);
  object.output("stderr", result.errors);
  object.flag("truncated", result.truncated);
  object.key("duration_ms") += dump_json(result.duration_ms);
  object.text("policy_sha256", result.policy_sha256);
  object.list("enforcers", result.enforcers, ObjectText::append_text);
  object.list("labels", result.labels, append_label_name);
  if (!result.labels.empty()) object.key("label_sources") += dump_json(result.labels);
  object.list("violations", result.violations, append_violation);
  if (result.violations_omitted) object.number("violations_omitted", result.violations_omitted);
  if (!result.unsupported.empty()) object.list("unsupported", result.unsupported, ObjectText::append_text);
  object.list("tool_calls", result.tool_calls, append_call);
  if (result.results) object.list("results", *result.results, append_bundle);
  object.list("files", result.files, append_file);
  if (result.files_truncated) object.flag("files_truncated", true);
  object.end();
}

std::size_t content_bytes(const ActionResult& result) {
  constexpr std::size_t kUsualEntry = 128;
  std::size_t bytes = result.out.size() + result.errors.size() + kUsualEntry * result.tool_calls.size();
  for (const Violation& violation : result.violations) bytes += kUsualEntry + violation.target.size();
  if (result.results)
    for (const std::string& bundle : *result.results) bytes += bundle.size();
  for (const ResultFile& file : result.files)
    bytes += kUsualEntry + file.path.size() + (file.content ? file.content->size() / 3 * 4 : 0);
  return bytes;
}

void to_json(Json& json, const ActionResult& result) {
  std::string text;
  append_json(text, result);
  json = parse_json(text, "the result", kTrustedJson);
}

void from_json(const Json& json, ActionResult& result) {
  json.at("action_id").get_to(result.action_id);
  json.at("tool_call_id").get_to(result.tool_call_id);
  if (const auto session = json.find("session"); session != json.end()) {
    result.session = SessionReport{session->at("name"),
                                   session->at("id"),
                                   session->at("new"),
                                   session->value("ended", ""),
                                   session->value("previous_ended", ""),
                                   session->value("background_output", std::vector<std::string>{})};
  }
  result.status = parse_status(json.at("status"));
  json.at("exit_code").get_to(result.exit_code);
  result.signal = json.value("signal", 0);
  result.reason = json.value("reason", "");
  result.out = get_output(json, "stdout");
  result.errors = get_output(json, "stderr");
  json.at("truncated").get_to(result.truncated);
  json.at("duration_ms").get_to(result.duration_ms);
  json.at("policy_sha256").get_to(result.policy_sha256);
  json.at("enforcers").get_to(result.enforcers);
  result.labels = json.value("label_sources", std::vector<HeldLabel>{});
  json.at("violations").get_to(result.violations);
  result.violations_omitted = json.value("violations_omitted", std::uint64_t{0});
  result.unsupported = json.value("unsupported", std::vector<std::string>{});
  for (const Json& call : json.at("tool_calls"))
    result.tool_calls.push_back({call.at("seq"), call.at("tool"), call.at("status")});
  if (json.contains("results")) {
    result.results.emplace();
    for (const Json& bundle : json["results"]) result.results->push_back(dump_json(bundle));
  }
  for (const Json& file : json.at("files")) {
    result.files.push_back(
        {unescape_name(file.at("path").get<std::string>()), file.at("size"), file.at("media_type")});
    if (file.contains("content"))
      result.files.back().content = base64_decode(file["content"].get_ref<const std::string&>());
  }
  result.files_truncated = json.value("files_truncated", false);
}

}  // namespace cordon::controller
