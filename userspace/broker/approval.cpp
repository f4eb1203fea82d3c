#include "userspace/broker/approval.hpp"

#include <fmt/core.h>

#include "userspace/broker/arguments.hpp"
#include "userspace/common/json_member.hpp"
#include "userspace/common/text.hpp"

namespace cordon::broker {
namespace {

// Each argument is cut by itself, so that a long one cannot push another out of sight.
constexpr std::size_t kShownArgumentBytes = 600;
constexpr std::size_t kShownArguments = 30;

std::string shown_to_person(const std::string& text) {
  if (text.size() <= kShownArgumentBytes) return printable(text);
  return fmt::format("{} [{} bytes in all]", printable(shorten(text, kShownArgumentBytes)), text.size());
}

}  // namespace

std::string approval_question(const ToolCall& call, const std::string& rule) {
  std::string question = "The program wants to call " + printable(call.tool);
  if (call.line != 0) question += fmt::format(" at line {}", call.line);
  question += ", which needs approval (" + printable(rule) + ").";
  if (!call.reason.empty()) question += "\nWhy: " + printable(call.reason);
  const Json arguments = parse_json(call.arguments, "the argument object", kTrustedJson);
  std::size_t count = 0;
  for (const auto& [name, value] : arguments.items()) {
    if (count++ == kShownArguments)
      return question + fmt::format("\n  [{} not shown]", counted(arguments.size() - kShownArguments,
                                                                  "more argument is", "more arguments are"));
    const std::string exact = holds_huge_number(value) ? member_text(call.arguments, name) : dump_json(value);
    question += "\n  " + shown_to_person(name) + " = " + shown_to_person(exact);
  }
  return question;
}

}  // namespace cordon::broker
