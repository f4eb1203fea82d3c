#include "userspace/api/mcp/host_syntax.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>

#include "base/error.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

// `pattern` skips whole strings, and captures what is to go.
void blank_out(std::string& text, const RE2& pattern) {
  re2::StringPiece rest(text);
  for (re2::StringPiece found; RE2::FindAndConsume(&rest, pattern, &found);) {
    if (found.empty()) continue;
    const auto start = text.begin() + (found.data() - text.data());
    std::replace_if(
        start, start + std::ssize(found), [](char byte) { return byte != '\n'; }, ' ');
  }
}

}  // namespace

std::string without_comments(std::string json) {
  // A string or comment that is left open runs to the end, or each would be scanned to there anew.
  blank_out(json, RE2(R"re((?s)"(?:[^"\\]|\\.)*"?|(//[^\r\n]*|/\*.*?\*/)|/\*.*)re", RE2::Latin1));
  blank_out(json, RE2(R"re((?s)"(?:[^"\\]|\\.)*"?|(,)\s*[\]}])re", RE2::Latin1));
  return json;
}

std::map<std::string, std::string> parse_env_file(std::string_view text, const std::string& path) {
  static const RE2 blank(R"re((?:\s|#[^\r\n]*)*)re", RE2::Latin1);
  static const RE2 assignment(
      R"re((?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*)re"
      R"re((?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s"'#][^\r\n]*?)??)(?:[ \t]+#[^\r\n]*|[ \t]*)(?:[\r\n]|$))re",
      RE2::Latin1);
  static const RE2 newline(R"(\\n|\r\n)", RE2::Latin1);
  static const RE2 escape(R"re(\\("))re", RE2::Latin1);
  if (text.find('\0') != std::string_view::npos) throw Error(path + " holds a NUL byte (is it UTF-16?)");
  text = without_byte_order_mark(text);
  std::map<std::string, std::string> variables;
  for (re2::StringPiece rest(text.data(), text.size()); RE2::Consume(&rest, blank) && !rest.empty();) {
    std::string name;
    std::string escaped;
    std::string quoted;
    std::string bare;
    if (!RE2::Consume(&rest, assignment, &name, &escaped, &quoted, &bare))
      throw Error(fmt::format("line {} of {} is not NAME=VALUE",
                              std::count(text.begin(), text.end() - rest.size(), '\n') + 1, path));
    RE2::GlobalReplace(&escaped, newline, "\n");
    RE2::GlobalReplace(&escaped, escape, R"(\1)");
    variables[name] = escaped.append(quoted).append(bare);
  }
  return variables;
}

}  // namespace cordon::mcp
