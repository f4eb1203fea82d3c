#include "userspace/audit/timeline.hpp"

#include <fmt/format.h>

#include "userspace/common/text.hpp"

namespace cordon::audit {

void Timeline::add(MergedSearch& search, std::size_t max_steps) {
  using enum Field;
  const Record& record = search.record();
  if (steps.empty()) {
    store = &search.store();
    host = record[kHost];
    action_id = record[kActionId];
    tool_call_id = record[kToolCallId];
    session_id = record[kSessionId];
    agent = record[kAgent];
    policy_sha256 = record[kPolicySha256];
  }
  const bool violation = record.is(Type::kViolation), end = record.is(Type::kActionEnd);
  if (record.is(Type::kActionStart)) code = KeptReference(record, kKeptCode, search.segment());
  if (end) status = record[kStatus];
  if (record.is(Type::kActionRefused)) status = "refused";
  if (violation && !record.has(kTrial)) violations += record.integer(kCount, 1);
  if (!end && steps.size() / (violation ? 2 : 1) >= max_steps) {
    ++omitted_steps;
    return;
  }
  steps.push_back(
      {record.time(), verdict_of(record), describe(record), violation ? record.integer(kLine) : 0});
  for (const LabelSource& label : record.labels()) steps.back().chain.push_back("holds " + describe(label));
}

double Timeline::milliseconds_to(const Step& step) const {
  return std::chrono::duration<double, std::milli>(step.time - steps.front().time).count();
}

std::string Timeline::text(const KeptText& source) const {
  std::string text =
      fmt::format("action     {}\ntool call  {}\nstarted    {}\npolicy     {}\n", one_word(action_id),
                  one_word(tool_call_id), format_time(steps.front().time), one_word(policy_sha256));
  if (!host.empty()) text += fmt::format("host       {}\n", one_word(host));
  if (!session_id.empty()) text += fmt::format("session    {}\n", one_word(session_id));
  if (!code.sha256.empty())
    text += fmt::format("code       {}{}\n", one_word(code.sha256),
                        source.error.empty() ? "" : " (not available): " + printable(source.error));
  text += '\n';
  for (const Step& step : steps) {
    text += fmt::format("{:>+10.3f} ms  {}\n", milliseconds_to(step), step.text);
    if (const std::string_view line = source_line(source.text, step.line); !line.empty())
      text += fmt::format("{:>19} | {}\n", step.line, printable(shorten(line, 400)));
    for (const std::string& link : step.chain) text += fmt::format("{:>19} ^ {}\n", "", link);
  }
  if (status.empty()) text += "no end is recorded: the action is running, or its controller was killed\n";
  return text;
}

std::string listing(std::string_view title, std::string_view text) {
  std::string lines = fmt::format("\n{}{}\n", title, text.empty() ? " (not available)" : ":");
  for (std::size_t number = 1; !text.empty(); ++number)
    lines += fmt::format("{:>6} | {}\n", number, printable(take_line(text)));
  return lines;
}

}  // namespace cordon::audit
