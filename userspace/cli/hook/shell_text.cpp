#include "userspace/cli/hook/shell_text.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "userspace/common/text.hpp"

namespace cordon::hook {
namespace {

constexpr std::size_t kDeepestNesting = 256;
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
// A command may follow these on the same line. What follows the others is no command.
constexpr auto kLeadingKeywords = std::to_array<std::string_view>(
    {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "!", "{", "}", "time"});
constexpr auto kHeaderKeywords = std::to_array<std::string_view>({"for", "select", "case", "[["});
constexpr auto kOtherKeywords =
    std::to_array<std::string_view>({"in", "function", "coproc", "foreach", "end", "repeat", "nocorrect"});

// Splits a script into its simple commands, wherever they are nested.
class Outliner {
 public:
  Outliner(std::string_view script, bool quotes_names) : rest_(script), quotes_names_(quotes_names) {}

  std::string outline() {
    while (!rest_.empty()) levels_.back().in_quotes ? read_quoted() : read_bare();
    while (levels_.size() > 1) close();
    end_command();
    return std::move(outline_);
  }

 private:
  // The script itself, a subshell or a substitution.
  struct Level {
    char closer = 0;
    bool in_quotes = false;
    std::optional<std::string> word;
    std::string redirection;  // the operator that the next word belongs to
    std::vector<std::string> words;
    std::string redirections;  // spelled out
  };

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  std::string_view take_bytes(std::size_t count) {
    count = std::min(count, rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  void add(std::string_view text) {
    std::optional<std::string>& word = levels_.back().word;
    (word ? *word : word.emplace()) += text;
  }

  void open(char closer) {
    if (levels_.size() == kDeepestNesting) throw Error("the command is nested more than 256 levels deep");
    levels_.push_back({closer});
  }

  void close() {
    end_command();
    levels_.pop_back();
  }

  bool read_substitution() {
    if (take("$((")) {
      add("$((");
      add(take_bytes(std::min(rest_.find("))"), rest_.size()) + 2));
    } else if (take("$(")) {
      add("$()");
      open(')');
    } else if (!take("`")) {
      return false;
    } else if (levels_.back().closer == '`') {
      close();
    } else {
      add("$()");
      open('`');
    }
    return true;
  }

  void read_quoted() {
    if (take("\"")) {
      levels_.back().in_quotes = false;
    } else if (!take("\\\n") && !read_substitution()) {
      if (rest_.size() > 1 && std::string_view("$`\"\\").find(rest_[1]) != rest_.npos) take("\\");
      add(take_bytes(1));
    }
  }

  void read_bare() {
    if (take("\\\n") || read_substitution() || read_redirection()) return;
    const char byte = take_bytes(1)[0];
    if (byte == '\\') return add(take_bytes(1));
    if (byte == '$' && take("'")) {
      for (add(""); !rest_.empty() && !take("'"); add(take_bytes(1))) take("\\");
    } else if (byte == '\'') {
      add(take_bytes(rest_.find('\'')));
      take("'");
    } else if (byte == '"') {
      add("");
      levels_.back().in_quotes = true;
    } else if (byte == '#' && !levels_.back().word) {
      take_bytes(rest_.find('\n'));
    } else if (byte == ' ' || byte == '\t') {
      end_word();
    } else if (byte == '(') {
      open(')');
    } else if (byte == ')' && levels_.back().closer == ')') {
      close();
    } else if (std::string_view(";&|)\n").find(byte) != rest_.npos) {
      end_command();
      if (byte == '\n') skip_here_documents();
    } else {
      add({&byte, 1});
    }
  }

  bool read_redirection() {
    if (take("<(") || take(">(")) {
      add("/dev/fd/63");
      open(')');
      return true;
    }
    for (const std::string_view sign :
         {"<<<", "<<-", "<<", "&>>", "&>", ">>", ">&", ">|", "<&", "<>", ">", "<"}) {
      if (!take(sign)) continue;
      Level& level = levels_.back();
      if (level.word && level.word->size() == 1 && level.word->find_first_of("0123456789") == 0)
        level.word.reset();
      end_word();
      level.redirection = sign;
      return true;
    }
    return false;
  }

  void end_word() {
    Level& level = levels_.back();
    if (!level.word) return;
    std::string word = *std::exchange(level.word, {});
    const std::string sign = std::exchange(level.redirection, {});
    const bool copies_descriptor = sign.ends_with('&') && word.find_first_not_of("0123456789-") == word.npos;
    if (sign.empty()) {
      if (!level.words.empty() || !std::ranges::count(kLeadingKeywords, word))
        level.words.push_back(std::move(word));
    } else if (sign == "<<" || sign == "<<-") {
      here_documents_.emplace_back(std::move(word), sign == "<<-");
    } else if (sign != "<<<" && !copies_descriptor && word != "/dev/null") {
      level.redirections += (sign == "<" ? " < " : " > ") + shell_word(word);
    }
  }

  void end_command() {
    end_word();
    Level& level = levels_.back();
    level.redirection.clear();
    std::vector<std::string> words = std::exchange(level.words, {});
    const std::string redirections = std::exchange(level.redirections, {});
    if (!words.empty() && words[0] == "function") {
      const auto body = std::ranges::find(words, "{");
      words.erase(words.begin(), body == words.end() ? body : body + 1);
    }
    if (!words.empty() && std::ranges::count(kHeaderKeywords, words[0])) words.clear();
    if (words.empty() && redirections.empty()) return;

    outline_ += " &&";
    auto word = words.begin();
    for (; word != words.end(); ++word) {
      const std::size_t end = word->find_first_not_of(kNameCharacters);
      if (end == 0 || end == word->npos || (*word)[end] != '=' || std::isdigit(word->front())) break;
      outline_ += ' ' + word->substr(0, end + 1) + shell_word(word->substr(end + 1));
    }
    outline_ += ' ' + command_name(word == words.end() ? "true" : *word++);
    for (; word != words.end(); ++word) outline_ += ' ' + shell_word(*word);
    outline_ += redirections;
  }

  std::string command_name(const std::string& word) const {
    const bool is_syntax = word.find('=') != word.npos || std::ranges::count(kLeadingKeywords, word) ||
                           std::ranges::count(kHeaderKeywords, word) ||
                           std::ranges::count(kOtherKeywords, word);
    return quotes_names_ || is_syntax ? single_quoted(word) : shell_word(word);
  }

  void skip_here_documents() {
    for (const auto& [delimiter, is_indented] : std::exchange(here_documents_, {})) {
      while (!rest_.empty()) {
        while (is_indented && take("\t")) continue;
        const std::string_view line = take_bytes(rest_.find('\n'));
        take("\n");
        if (line == delimiter) break;
      }
    }
  }

  std::string_view rest_;
  bool quotes_names_;
  std::vector<Level> levels_ = std::vector<Level>(1);
  std::vector<std::pair<std::string, bool>> here_documents_;
  std::string outline_;
};

}  // namespace

std::string shell_words(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::string with_outline(const std::string& line, std::string_view script, AliasGuard guard) {
  const std::string outline = "false" + Outliner(script, guard == AliasGuard::kQuotes).outline();
  return guard == AliasGuard::kExec ? "exec " + line + "; " + outline : outline + "; " + line;
}

}  // namespace cordon::hook
