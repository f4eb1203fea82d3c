#include "userspace/controller/narration.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::controller {
namespace {

// Hosts take about 25,000 tokens, and some show a result both as text and as data.
constexpr std::size_t kShownTextBytes = 24 << 10;
constexpr std::size_t kLeastShownBytes = 64;
constexpr std::size_t kBytesPerListedItem = 150;
constexpr std::size_t kShownViolations = 20;
constexpr std::size_t kShownFiles = 100;
constexpr std::size_t kShownCalls = 100;
constexpr std::size_t kShownTargetBytes = 256;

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

// The end of a stream holds the answer or the exception, so the middle is what goes.
bool drop_middle(std::string& text, std::size_t limit) {
  if (text.size() <= limit) return false;
  const auto character_start = [&](std::size_t at) {
    for (int step = 0; step < 3 && (text[at] & 0xC0) == 0x80; ++step) --at;
    return at;
  };
  const std::size_t from = character_start(limit / 2);
  const std::size_t count = character_start(text.size() - limit / 2) - from;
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

bool was_refused(const ActionResult& result, const Violation& violation) {
  return !violation.trial && (violation.kind != "screen" || result.status == Status::kBlocked);
}

std::string session_remark(const ActionResult& result) {
  if (!result.session) return "";
  const SessionReport& session = *result.session;
  std::string text;
  if (!session.previous_ended.empty())
    text += fmt::format("The last session ended: {}. ", session.previous_ended);
  if (session.is_new) text += kSessionIsNew;
  if (!session.ended.empty())
    text +=
        fmt::format("{}The session has ended: {}. {}", text.empty() ? "" : "\n", session.ended, kStateIsGone);
  if (session.ended.empty() && !session.background_output.empty())
    text += fmt::format("What earlier calls print in the background goes to {}.",
                        fmt::join(session.background_output, ", "));
  return text;
}

template <typename Item>
std::size_t keep_first(std::vector<Item>& items, std::size_t count) {
  const std::size_t dropped = items.size() - std::min(count, items.size());
  items.resize(items.size() - dropped);
  return dropped;
}

// As the text will travel: in JSON, a control character takes six bytes.
std::size_t quoted_size(std::string_view text) {
  std::string quoted;
  append_json_string(quoted, text);
  return quoted.size();
}

// The shortest goes first, so that what it leaves of its share goes to the others. Returns what is left.
std::size_t share_room(std::array<std::string*, 3> texts, std::size_t room, bool& truncated) {
  std::ranges::sort(texts, {}, [](const std::string* text) { return text->size(); });
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const std::size_t share = room / (texts.size() - i);
    for (std::size_t limit = share;; limit = limit * 3 / 4) {
      std::string kept = *texts[i];
      const bool is_cut = drop_middle(kept, limit);
      const std::size_t size = quoted_size(kept);
      if (size > share && limit > kLeastShownBytes) continue;
      truncated |= is_cut;
      room -= std::min(size, share);
      *texts[i] = std::move(kept);
      break;
    }
  }
  return room;
}

// Where other sandboxes keep the user's files, and models therefore look.
bool is_guessed_path(const Violation& violation) {
  static const RE2 usual(
      "/(mnt/(data|user-data|outputs?)|home/(user|sandbox)|data|content|uploads|workspace)(/.*)?");
  return violation.kind == "file" && violation.rule == "default-deny" &&
         RE2::FullMatch(violation.target, usual);
}

std::string advice_for(const ActionResult& result, const ActionFolders& folders) {
  // As Python, Node and the shell's tools word it.
  static const std::string path = R"((?:[^/'\s]|/(?:mnt|data|content|uploads|workspace|home|tmp)/))";
  static const RE2 missing("(?:No such file or directory: |ENOENT: no such file or directory, \\w+ )'" +
                           path + "|(?:: |')" + path + R"(\S*: No such file or directory)");
  const bool misses_file =
      RE2::PartialMatch(result.errors, missing) || RE2::PartialMatch(result.out, missing);
  std::string advice;
  if (std::ranges::any_of(result.violations, is_guessed_path) || (misses_file && folders.has_input)) {
    advice =
        folders.has_input ? "The user's files are in /input: list that folder. " : "This run has no /input. ";
    advice += "Write your own files to /output.";
  }
  const auto is_final = [&](const Violation& each) {
    return was_refused(result, each) && !is_guessed_path(each);
  };
  if (result.status != Status::kOk && std::ranges::any_of(result.violations, is_final))
    advice.append(advice.empty() ? "" : "\n").append(kRefusalAdvice);
  return advice;
}

}  // namespace

std::string displayed_text(const Json& bundle) {
  for (const char* media_type : {"text/markdown", "text/plain"}) {
    const auto found = bundle.find(media_type);
    const auto* text = found == bundle.end() ? nullptr : found->get_ptr<const std::string*>();
    if (text && !text->empty()) return *text + "\n";
  }
  return "\n";
}

bool files_last(const ActionResult& result, const ActionFolders& folders) {
  return folders.output_is_kept || (result.session && result.session->ended.empty());
}

Remarks abridge(ActionResult& result, std::string values, const ActionFolders& folders) {
  Remarks remarks{.values = std::move(values), .session = session_remark(result)};
  result.files_truncated |= keep_first(result.files, kShownFiles) != 0;
  for (std::size_t i = kShownViolations; i < result.violations.size(); ++i)
    result.violations_omitted += result.violations[i].count;
  keep_first(result.violations, kShownViolations);
  remarks.calls_omitted = keep_first(result.tool_calls, kShownCalls);
  if (result.files_truncated) remarks.files = files_last(result, folders) ? kFilesKept : kFilesLost;
  std::size_t listed = 0;
  for (Violation& violation : result.violations) {
    violation.target = shorten(violation.target, kShownTargetBytes);
    listed += kBytesPerListedItem + violation.target.size();
  }
  for (const ResultFile& file : result.files) listed += kBytesPerListedItem + 2 * file.path.size();
  const std::size_t room = kShownTextBytes - std::min(listed, kShownTextBytes * 3 / 4);
  remarks.room = share_room({&result.out, &result.errors, &remarks.values}, room, result.truncated);
  remarks.advice = advice_for(result, folders);
  return remarks;
}

std::string narrate(const ActionResult& result, const Remarks& remarks) {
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
  if (result.status != Status::kOk)
    section(fmt::format("{}, exit code {}", status_name(result.status), result.exit_code), result.reason);
  if (result.truncated) section("the output was cut short; print less", "");
  std::string refusals;
  for (const Violation& violation : result.violations)
    if (was_refused(result, violation)) refusals += violation_line(violation);
  if (!refusals.empty()) section("refused by the policy", refusals);
  if (!remarks.advice.empty()) section("advice", remarks.advice);
  if (!result.files.empty()) section("files", "");
  for (const ResultFile& file : result.files)
    text += fmt::format("- {} ({} bytes, {})\n", printable(file.path), file.size, file.media_type);
  if (result.files_truncated) section("a limit left out some files or their content", remarks.files);
  if (text.empty()) text = "[the program printed nothing]";
  if (!remarks.session.empty()) section("session", remarks.session);
  return text;
}

}  // namespace cordon::controller
