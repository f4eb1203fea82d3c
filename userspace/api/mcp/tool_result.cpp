#include "userspace/api/mcp/tool_result.hpp"

#include <fmt/core.h>

#include <set>

#include "base/error.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

// Together these keep a response under the 10 MiB that the official clients take.
constexpr std::size_t kShownTextBytes = 128 << 10;
constexpr std::size_t kAttachedBytes = 4 << 20;
constexpr std::size_t kShownViolations = 20;
constexpr std::size_t kShownFiles = 100;
constexpr std::size_t kShownCalls = 100;
constexpr std::size_t kShownTargetBytes = 1024;

constexpr std::string_view kRefusalAdvice =
    "Retrying will not help, nor will another route to the same thing. Go on without it, or tell the user.";
constexpr std::string_view kFilesKept = "They are still in /output.";
constexpr std::string_view kFilesLost =
    "They are lost: one call may return 100 files and 4 MiB. Write fewer or smaller files, or compress them.";
constexpr std::string_view kSessionIsNew =
    "This call started a new session. No variable, import, private file or process of an earlier call "
    "exists.";
constexpr std::string_view kStateIsGone =
    "Its variables, imports, private files and processes are gone, and the next call "
    "starts from nothing.";

Json text_block(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

// The end of a stream holds the answer or the exception, so the middle is what goes.
bool drop_middle(std::string& text) {
  if (text.size() <= kShownTextBytes) return false;
  const auto character_start = [&](std::size_t at) {
    for (int step = 0; step < 3 && (text[at] & 0xC0) == 0x80; ++step) --at;
    return at;
  };
  const std::size_t from = character_start(kShownTextBytes / 2);
  const std::size_t count = character_start(text.size() - kShownTextBytes / 2) - from;
  text.replace(from, count, fmt::format("\n[{} bytes left out]\n", count));
  return true;
}

std::string violation_line(const Violation& violation) {
  std::string line = fmt::format("- {} {} {} (rule {}", violation.kind, violation.operation, violation.target,
                                 violation.rule);
  if (violation.line) line += fmt::format(", line {}", *violation.line);
  if (violation.after_call) line += ", after the result of " + violation.after_call->tool;
  if (!violation.action_id.empty())
    line += ", by background work of the earlier call " +
            (violation.tool_call_id.empty() ? violation.action_id : violation.tool_call_id);
  return printable(line + ")" + (violation.reason.empty() ? "" : ": " + violation.reason)) + "\n";
}

bool was_refused(const controller::ActionResult& result, const Violation& violation) {
  return !violation.trial && (violation.kind != "screen" || result.status == controller::Status::kBlocked);
}

// What the model is told beside the result's own members. Any may be empty.
struct Remarks {
  std::string values;    // the text of the notebook results
  std::string refusals;  // a line for each
  std::string files;     // what became of those that are not attached
  std::string session;
};

std::string narrate(const controller::ActionResult& result, const Remarks& remarks) {
  std::string text = escape_invalid_utf8(result.out);
  const auto add = [&](std::string_view lines) {
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    text += lines;
  };
  const auto section = [&](std::string_view heading, std::string_view body) {
    add(fmt::format("[{}]\n{}", heading, body));
  };
  if (!remarks.values.empty()) add(remarks.values);
  if (!result.errors.empty()) section("stderr", escape_invalid_utf8(result.errors));
  if (result.status != controller::Status::kOk)
    section(fmt::format("{}, exit code {}", controller::status_name(result.status), result.exit_code),
            result.reason);
  if (result.truncated) section("the output was cut short; print less", "");
  if (!remarks.refusals.empty())
    section("refused by the policy", remarks.refusals + std::string(kRefusalAdvice));
  if (!result.files.empty()) section("files", "");
  for (const controller::ResultFile& file : result.files)
    text += fmt::format("- {} ({} bytes, {})\n", printable(file.path), file.size, file.media_type);
  if (result.files_truncated) section("a limit left out some files or their content", remarks.files);
  if (text.empty()) text = "[the program printed nothing]";
  if (!remarks.session.empty()) section("session", remarks.session);
  return text;
}

std::string file_uri(std::string_view path) {
  std::string uri = "file://";
  for (const unsigned char byte : path)
    uri += std::isalnum(byte) != 0 || std::strchr("/-._~", byte) != nullptr
               ? std::string(1, static_cast<char>(byte))
               : fmt::format("%{:02X}", byte);
  return uri;
}

// A model's API fails the whole conversation on an image that is not what it claims.
bool is_viewable(std::string_view media_type, std::string_view bytes) {
  return (media_type == "image/png" && bytes.starts_with("\x89PNG\r\n\x1a\n")) ||
         (media_type == "image/jpeg" && bytes.starts_with("\xFF\xD8\xFF")) ||
         (media_type == "image/gif" && bytes.starts_with("GIF8")) ||
         (media_type == "image/webp" && bytes.starts_with("RIFF"));
}

// The content blocks that follow the text.
class Attachments {
 public:
  // False if there is no room. A figure that was both saved and shown is attached once.
  bool add(const std::string& path, const std::string& media_type, const std::string& bytes) {
    const bool is_image = is_viewable(media_type, bytes);
    if (is_image && !path.empty() && shown_.contains(bytes)) return true;
    if (bytes.size() > room_) return false;
    room_ -= bytes.size();
    if (!is_image) {
      blocks.push_back({{"type", "resource"}, {"resource", resource(path, media_type, bytes)}});
      return true;
    }
    if (path.empty()) shown_.insert(bytes);
    has_image = true;
    blocks.push_back({{"type", "image"}, {"data", base64_encode(bytes)}, {"mimeType", media_type}});
    return true;
  }

  Json blocks = Json::array();
  bool has_image = false;

 private:
  Json resource(const std::string& path, const std::string& media_type, const std::string& bytes) {
    Json json{{"uri", file_uri(path)}, {"mimeType", media_type}};
    if (bytes.size() <= text_room_ && is_utf8(bytes) && bytes.find('\0') == std::string::npos) {
      text_room_ -= bytes.size();
      json["text"] = bytes;
    } else {
      json["blob"] = base64_encode(bytes);
    }
    return json;
  }

  std::size_t room_ = kAttachedBytes;
  std::size_t text_room_ = kShownTextBytes;
  std::set<std::string> shown_;
};

// False if the bundle has an image for which there is no room.
bool attach_image(const Json& bundle, Attachments& attachments) {
  for (const std::string media_type : {"image/png", "image/jpeg", "image/gif", "image/webp"}) {
    std::string encoded = text_member(bundle, media_type);
    std::erase(encoded, '\n');
    try {
      if (const std::string bytes = base64_decode(encoded); is_viewable(media_type, bytes))
        return attachments.add("", media_type, bytes);
    } catch (const Error&) {  // not an image after all, and the bundle has its text
    }
  }
  return true;
}

// Takes the bundles out of the result. A model reads Markdown or plain text, and sees images.
std::string take_values(controller::ActionResult& result, Attachments& attachments) {
  std::string values;
  for (const std::string& text : std::exchange(result.results, {}).value_or(std::vector<std::string>())) {
    const Json bundle = parse_json(text, "a result", kTrustedJson);
    const std::string& markdown = text_member(bundle, "text/markdown");
    values += (markdown.empty() ? text_member(bundle, "text/plain") : markdown) + "\n";
    if (!attach_image(bundle, attachments)) values += "[its image is left out: one call may return 4 MiB]\n";
  }
  result.truncated |= drop_middle(values);
  return values;
}

// Takes the content out of the result's files.
void attach_files(controller::ActionResult& result, Attachments& attachments) {
  for (controller::ResultFile& file : result.files) {
    const std::optional<std::string> bytes = std::exchange(file.content, {});
    result.files_truncated |= bytes && !attachments.add(file.path, file.media_type, *bytes);
  }
}

std::string session_remark(const controller::ActionResult& result) {
  if (!result.session) return "";
  const controller::SessionReport& session = *result.session;
  std::string text;
  if (!session.previous_ended.empty())
    text += fmt::format("The last session ended: {}. ", session.previous_ended);
  if (session.is_new) text += kSessionIsNew;
  if (!session.ended.empty())
    text +=
        fmt::format("{}The session has ended: {}. {}", text.empty() ? "" : "\n", session.ended, kStateIsGone);
  return text;
}

template <typename Item>
std::size_t keep_first(std::vector<Item>& items, std::size_t count) {
  const std::size_t dropped = items.size() - std::min(count, items.size());
  items.resize(items.size() - dropped);
  return dropped;
}

}  // namespace

Json tool_result(controller::ActionResult result, bool output_is_kept) {
  result.truncated |= drop_middle(result.out);
  result.truncated |= drop_middle(result.errors);
  result.files_truncated |= keep_first(result.files, kShownFiles) != 0;
  result.violations_omitted += keep_first(result.violations, kShownViolations);
  const std::size_t calls_omitted = keep_first(result.tool_calls, kShownCalls);
  Attachments attachments;
  Remarks remarks{.values = take_values(result, attachments), .session = session_remark(result)};
  for (Violation& violation : result.violations) {
    violation.target = shorten(violation.target, kShownTargetBytes);
    if (was_refused(result, violation)) remarks.refusals += violation_line(violation);
  }
  attach_files(result, attachments);
  const bool files_last = output_is_kept || (result.session && result.session->ended.empty());
  if (result.files_truncated) remarks.files = files_last ? kFilesKept : kFilesLost;

  Json& content = attachments.blocks;
  content.insert(content.begin(), text_block(narrate(result, remarks)));
  const bool failed = result.status != controller::Status::kOk || (result.files_truncated && !files_last);
  Json answer{{"content", std::move(content)}, {"isError", failed}};
  if (attachments.has_image) return answer;
  Json& structured = answer["structuredContent"] = result;
  if (!remarks.values.empty()) structured["displayed"] = remarks.values;
  if (calls_omitted != 0) structured["tool_calls_omitted"] = calls_omitted;
  if (!remarks.refusals.empty()) structured["advice"] = kRefusalAdvice;
  if (!remarks.files.empty()) structured["files_note"] = remarks.files;
  if (!remarks.session.empty()) structured["session"]["note"] = remarks.session;
  return answer;
}

Json tool_failure(const std::string& message) {
  return {{"content", Json::array({text_block(message)})}, {"isError", true}};
}

}  // namespace cordon::mcp
