#include "userspace/controller/result.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::controller {
namespace {

constexpr std::array<std::string_view, 6> kStatusNames = {"ok",     "error",   "timeout",
                                                          "memory", "blocked", "cancelled"};

Status parse_status(const std::string& name) {
  const auto found = std::ranges::find(kStatusNames, name);
  if (found == kStatusNames.end()) throw Error("the result has the unknown status " + inert(name));
  return static_cast<Status>(found - kStatusNames.begin());
}

// JSON holds only text, so output that is not UTF-8 also travels exactly, beside its readable form.
void put_output(Json& json, const std::string& name, const std::string& bytes) {
  json[name] = bytes;
  if (!is_utf8(bytes)) json[name + "_base64"] = base64_encode(bytes);
}

std::string get_output(const Json& json, const std::string& name) {
  const auto exact = json.find(name + "_base64");
  return exact == json.end() ? json.at(name).get<std::string>() : base64_decode(exact->get<std::string>());
}

}  // namespace

std::string_view status_name(Status status) { return kStatusNames.at(static_cast<std::size_t>(status)); }

void to_json(Json& json, const Result& result) {
  json = Json::object();
  // An ordered object copies its members when it grows.
  json.get_ref<Json::object_t&>().reserve(20);
  json["action_id"] = result.action_id;
  json["tool_call_id"] = result.tool_call_id;
  json["status"] = status_name(result.status);
  json["exit_code"] = result.exit_code;
  if (result.signal) json["signal"] = result.signal;
  if (!result.reason.empty()) json["reason"] = result.reason;
  put_output(json, "stdout", result.out);
  put_output(json, "stderr", result.errors);
  json["truncated"] = result.truncated;
  json["duration_ms"] = result.duration_ms;
  json["policy_sha256"] = result.policy_sha256;
  json["enforcers"] = result.enforcers;
  json["violations"] = result.violations;
  if (result.violations_omitted) json["violations_omitted"] = result.violations_omitted;
  if (!result.unsupported.empty()) json["unsupported"] = result.unsupported;

  Json& calls = json["tool_calls"] = Json::array();
  for (const ToolCallSummary& call : result.tool_calls)
    calls.push_back({{"seq", call.seq}, {"tool", call.tool}, {"status", call.status}});

  Json& files = json["files"] = Json::array();
  for (const ResultFile& file : result.files) {
    files.push_back(
        {{"path", escape_invalid_utf8(file.path)}, {"size", file.size}, {"media_type", file.media_type}});
    if (file.content) files.back()["content"] = base64_encode(*file.content);
  }
  if (result.files_truncated) json["files_truncated"] = true;
}

void from_json(const Json& json, Result& result) {
  json.at("action_id").get_to(result.action_id);
  json.at("tool_call_id").get_to(result.tool_call_id);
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
  json.at("violations").get_to(result.violations);
  result.violations_omitted = json.value("violations_omitted", std::uint64_t{0});
  result.unsupported = json.value("unsupported", std::vector<std::string>{});
  for (const Json& call : json.at("tool_calls"))
    result.tool_calls.push_back({call.at("seq"), call.at("tool"), call.at("status")});
  for (const Json& file : json.at("files")) {
    result.files.push_back({file.at("path"), file.at("size"), file.at("media_type")});
    if (file.contains("content"))
      result.files.back().content = base64_decode(file["content"].get_ref<const std::string&>());
  }
  result.files_truncated = json.value("files_truncated", false);
}

}  // namespace cordon::controller
