#include "userspace/cli/audit_options.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <set>

#include "base/error.hpp"
#include "userspace/audit/describe.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/units.hpp"
#include "userspace/policy/glob.hpp"

namespace cordon::cli {

using audit::Field;

Time parse_moment(const std::string& text) {
  if (const auto time = parse_time(text)) return *time;
  try {
    const std::chrono::milliseconds ago(parse_quantity(text, Unit::kMilliseconds));
    return now() - std::min<std::chrono::milliseconds>(ago, std::chrono::years(1000));
  } catch (const Error&) {
    throw Error(audit::one_word(text) +
                " is not a time; write 2027-01-02, 2027-01-02T15:04:05Z, or 15m, 2h or 7d for that long ago");
  }
}

void print_text(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) throw_errno("write to stdout");
}

void flush_stdout() { check(std::fflush(stdout), "write to stdout"); }

void add_query_options(CLI::App& command, audit::Query& query) {
  const auto add = [&command](const std::string& name, const char* type, const char* help,
                              std::function<void(const std::string&)> take) {
    return command
        .add_option_function<std::string>(
            name,
            [name, take = std::move(take)](const std::string& value) {
              // An unset shell variable must not turn into a search for everything.
              if (value.empty()) throw Error(name + " is empty");
              take(value);
            },
            help)
        ->type_name(type)
        ->group("Conditions");
  };
  const auto equal = [&query](Field field) {
    return [&query, field](const std::string& value) {
      query.equal.emplace_back(field, escape_invalid_utf8(value));
    };
  };
  // A mistyped word would find nothing, which reads as good news.
  const auto one_of = [](std::initializer_list<std::span<const std::string_view>> lists) {
    std::set<std::string> words;
    for (const auto& list : lists)
      for (const std::string_view word : list) words.emplace(word);
    return CLI::IsMember(words).description("");
  };
  add("--since", "TIME", "From this RFC 3339 time, UTC date, or span ago such as 15m",
      [&query](const std::string& value) { query.since = parse_moment(value); });
  add("--until", "TIME", "Before this time",
      [&query](const std::string& value) { query.until = parse_moment(value); });
  add("--id", "ID", "Of an action, a tool call, a session, a conversation or a record",
      [&query](const std::string& value) { query.id = escape_invalid_utf8(value); });
  add("--target", "GLOB", "In which * matches any text, slashes too; a folder covers what is in it",
      [&query](const std::string& value) {
        query.target = is_utf8(value) ? value : escape_name(value);
        try {
          query.target_as_rule = std::bind_front(&policy::Glob::covers, policy::Glob::parse(query.target));
        } catch (const Error&) {  // no policy could hold it
        }
      });
  add("--tool-call-id", "ID", "Of this tool call", equal(Field::kToolCallId));
  add("--action-id", "ID", "Of this action", equal(Field::kActionId));
  add("--type", "TYPE", "violation, action_start, action_end, tool_call, ...", equal(Field::kType))
      ->check(one_of({audit::kTypeNames}));
  add("--kind", "KIND", "file, network, exec, tool, screen or limit", equal(Field::kKind))
      ->check(one_of({audit::kKinds}));
  add("--rule", "RULE", "A rule's id, FILE:LINE or default-deny", equal(Field::kRule));
  add("--profile", "NAME", "Under this profile",
      [&query](const std::string& value) { query.profile = escape_invalid_utf8(value); });
  add("--from-host", "NAME", "Written on this host", equal(Field::kHost));
  add("--agent", "NAME", "As the caller claimed it", equal(Field::kAgent));
  add("--uid", "UID", "The caller's, as the kernel gave it", [&query](const std::string& value) {
    uid_t uid = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), uid);
    if (error != std::errc() || *end != '\0') throw Error("--uid takes a number, as `id -u NAME` prints it");
    query.equal.emplace_back(Field::kUid, std::to_string(uid));
  });
  add("--tool", "NAME", "Calls of this tool", equal(Field::kTool));
  add("--status", "STATUS", "Of an action or a tool call", equal(Field::kStatus))
      ->check(one_of({audit::kActionStatuses, audit::kCallStatuses}));
}

}  // namespace cordon::cli
