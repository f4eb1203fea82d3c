#include "userspace/api/mcp/tool_result.hpp"

#include <fmt/core.h>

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
  return printable(line + ")" + (violation.reason.empty() ? "" : ": " + violation.reason)) + "\n";
}

bool was_refused(const controller::ActionResult& result, const Violation& violation) {
  return !violation.trial && (violation.kind != "screen" || result.status == controller::Status::kBlocked);
}

std::string narrate(const controller::ActionResult& result, const std::string& refusals) {
  std::string text = escape_invalid_utf8(result.out);
  const auto section = [&](std::string_view heading, std::string_view body) {
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    text.append("[").append(heading).append("]\n").append(body);
  };
  if (!result.errors.empty()) section("stderr", escape_invalid_utf8(result.errors));
  if (result.status != controller::Status::kOk)
    section(fmt::format("{}, exit code {}", controller::status_name(result.status), result.exit_code),
            result.reason);
  if (result.truncated) section("the output was cut short; print less", "");
  if (!refusals.empty()) section("refused by the policy", refusals + std::string(kRefusalAdvice));
  if (!result.files.empty()) section("files", "");
  for (const controller::ResultFile& file : result.files)
    text += fmt::format("- {} ({} bytes, {})\n", printable(file.path), file.size, file.media_type);
  if (result.files_truncated) section("a limit left out some files or their content", "");
  return text.empty() ? "[the program printed nothing]" : text;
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
bool is_viewable(const controller::ResultFile& file, std::string_view bytes) {
  return (file.media_type == "image/png" && bytes.starts_with("\x89PNG\r\n\x1a\n")) ||
         (file.media_type == "image/jpeg" && bytes.starts_with("\xFF\xD8\xFF")) ||
         (file.media_type == "image/gif" && bytes.starts_with("GIF8")) ||
         (file.media_type == "image/webp" && bytes.starts_with("RIFF"));
}

// Takes the content out of the result's files.
Json attachments(controller::ActionResult& result) {
  Json blocks = Json::array();
  std::size_t room = kAttachedBytes;
  std::size_t text_room = kShownTextBytes;
  for (controller::ResultFile& file : result.files) {
    const std::optional<std::string> bytes = std::exchange(file.content, {});
    result.files_truncated |= bytes && bytes->size() > room;
    if (!bytes || bytes->size() > room) continue;
    room -= bytes->size();
    if (is_viewable(file, *bytes)) {
      blocks.push_back({{"type", "image"}, {"data", base64_encode(*bytes)}, {"mimeType", file.media_type}});
      continue;
    }
    Json resource{{"uri", file_uri(file.path)}, {"mimeType", file.media_type}};
    if (bytes->size() <= text_room && is_utf8(*bytes) && bytes->find('\0') == std::string::npos) {
      text_room -= bytes->size();
      resource["text"] = *bytes;
    } else {
      resource["blob"] = base64_encode(*bytes);
    }
    blocks.push_back({{"type", "resource"}, {"resource", std::move(resource)}});
  }
  return blocks;
}

template <typename Item>
std::size_t keep_first(std::vector<Item>& items, std::size_t count) {
  const std::size_t dropped = items.size() - std::min(count, items.size());
  items.resize(items.size() - dropped);
  return dropped;
}

}  // namespace

Json tool_result(controller::ActionResult result) {
  result.truncated |= drop_middle(result.out);
  result.truncated |= drop_middle(result.errors);
  result.files_truncated |= keep_first(result.files, kShownFiles) != 0;
  result.violations_omitted += keep_first(result.violations, kShownViolations);
  const std::size_t calls_omitted = keep_first(result.tool_calls, kShownCalls);
  std::string refusals;
  for (Violation& violation : result.violations) {
    violation.target = shorten(violation.target, kShownTargetBytes);
    if (was_refused(result, violation)) refusals += violation_line(violation);
  }

  Json content = attachments(result);
  const bool has_image =
      std::any_of(content.begin(), content.end(), [](const Json& block) { return block["type"] == "image"; });
  content.insert(content.begin(), text_block(narrate(result, refusals)));
  Json answer{{"content", std::move(content)}, {"isError", result.status != controller::Status::kOk}};
  if (has_image) return answer;
  Json& structured = answer["structuredContent"] = result;
  if (calls_omitted != 0) structured["tool_calls_omitted"] = calls_omitted;
  if (!refusals.empty()) structured["advice"] = kRefusalAdvice;
  return answer;
}

Json tool_failure(const std::string& message) {
  return {{"content", Json::array({text_block(message)})}, {"isError", true}};
}

}  // namespace cordon::mcp
