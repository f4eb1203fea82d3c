#include "userspace/policy/glob.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "bpf/matcher.h"

namespace cordon::policy {
namespace {

// Other tools give these a meaning. Taking them literally would make a deny rule match nothing, in silence.
constexpr std::string_view kReserved = "?[]{}";

// Holds the place of ${user}. No UTF-8 text has this byte.
constexpr char kUserMark = '\xff';

bool needs_escape(char letter) {
  return letter == '*' || letter == '\\' || kReserved.find(letter) != kReserved.npos;
}

struct GlobProgress {
  std::vector<char> live;  // live[i]: the first i names of the glob can match the path so far
  bool covered = false;
};

GlobProgress follow(const Glob& glob, std::string_view path) {
  const std::size_t count = glob.names.size();
  GlobProgress progress{std::vector<char>(count + 1)};
  const auto settle = [&] {
    for (std::size_t i = 0; i < count; ++i) {
      if (progress.live[i] && glob.names[i].pieces.empty()) progress.live[i + 1] = true;
    }
    progress.covered = progress.covered || progress.live[count];
  };
  progress.live[0] = true;
  settle();
  for (const std::string_view name : split_path(path)) {
    progress.live[count] = false;
    for (std::size_t i = count; i-- > 0;) {
      if (!progress.live[i] || glob.names[i].pieces.empty()) continue;
      progress.live[i] = false;
      if (glob.names[i].matches(name)) progress.live[i + 1] = true;
    }
    settle();
  }
  return progress;
}

}  // namespace

Wildcard Wildcard::parse(std::string_view text) {
  Wildcard wildcard{{""}};
  for (std::size_t i = 0; i < text.size(); ++i) {
    char letter = text[i];
    if (static_cast<unsigned char>(letter) < ' ') throw Error("it holds a control character");
    if (letter == '*') {
      if (text.substr(i).starts_with("**")) throw Error("** must be a whole name, as in **/*.pem");
      wildcard.pieces.emplace_back();
      continue;
    }
    if (letter == '\\') {
      ++i;
      if (i == text.size() || !needs_escape(text[i]))
        throw Error("a backslash may only escape one of *?[]{}\\");
      letter = text[i];
    } else if (needs_escape(letter)) {
      throw Error(std::string("only * and ** are wildcards; list each case, or write '\\") + letter +
                  "' in single quotes for the character itself");
    }
    wildcard.pieces.back() += letter;
  }
  return wildcard;
}

bool Wildcard::matches(std::string_view name) const {
  if (is_literal()) return name == pieces.front();
  if (!name.starts_with(pieces.front())) return false;
  name.remove_prefix(pieces.front().size());
  for (std::size_t i = 1; i + 1 < pieces.size(); ++i) {
    const std::size_t found = name.find(pieces[i]);
    if (found == name.npos) return false;
    name.remove_prefix(found + pieces[i].size());
  }
  return name.ends_with(pieces.back());
}

std::string Wildcard::example() const {
  std::string name;
  for (const std::string& piece : pieces) name.append(&piece == &pieces.front() ? "" : "x").append(piece);
  return name;
}

std::string Wildcard::text() const {
  if (pieces.empty()) return "**";
  std::string text;
  for (const std::string& piece : pieces) {
    if (&piece != &pieces.front()) text += '*';
    for (const char letter : piece) {
      if (needs_escape(letter)) text += '\\';
      text += letter;
    }
  }
  return text;
}

Glob Glob::parse(std::string_view text) {
  if (text.empty()) throw Error("it is empty");
  if (text.size() > CORDON_MAX_PATH) throw Error("it is longer than 4095 bytes");
  if (text.front() == ' ' || text.back() == ' ') throw Error("it starts or ends with a space");
  if (text.front() == '~' || text.front() == '$' || text.find("/$") != text.npos) {
    throw Error(
        "it is not expanded; a file or exec rule may start with ~/ or ${workspace}, and hold ${user}");
  }
  if (text.front() != '/' && text != "**" && !text.starts_with("**/")) {
    throw Error("it is relative; start it with /, or with **/ to match in any folder");
  }
  Glob glob;
  for (const std::string_view name : split_path(text)) {
    if (name == "..") throw Error("it holds \"..\"; write the path without it");
    if (name == "**") {
      if (glob.names.empty() || !glob.names.back().pieces.empty()) glob.names.emplace_back();
    } else if (name != ".") {
      glob.names.push_back(Wildcard::parse(name));
    }
  }
  return glob;
}

Glob Glob::parse_rule(std::string_view text) {
  std::string rest(text);
  std::string_view start;
  for (const std::string_view variable : {kWorkspaceVariable, kHomeVariable}) {
    if (is_within(text, variable)) rest.replace(0, (start = variable).size(), "/");
  }
  if (rest.size() > CORDON_MAX_PATH) throw Error("it is longer than 4095 bytes");
  const std::size_t first_user = rest.find(kUserVariable);
  for (std::size_t at = first_user; at != rest.npos; at = rest.find(kUserVariable, at))
    rest.replace(at, kUserVariable.size(), 1, kUserMark);
  return {parse(rest).names, start, first_user != rest.npos};
}

Glob Glob::literal(std::string_view path) { return Glob().under(path); }

bool Glob::is_literal() const { return std::ranges::all_of(names, &Wildcard::is_literal); }

bool Glob::starts_with(std::string_view name) const {
  return !names.empty() && names.front().is_literal() && names.front().pieces.front() == name;
}

std::string Glob::prefix() const {
  std::string path;
  for (const Wildcard& name : names) {
    if (!name.is_literal()) break;
    path.append("/").append(name.pieces.front());
  }
  return path.empty() ? "/" : path;
}

Glob Glob::after_prefix() const {
  return {{std::ranges::find_if_not(names, &Wildcard::is_literal), names.end()}};
}

Glob Glob::under(std::string_view folder) const {
  Glob glob;
  for (const std::string_view name : split_path(folder)) glob.names.push_back({{std::string(name)}});
  glob.names.insert(glob.names.end(), names.begin(), names.end());
  return glob;
}

Glob Glob::with_user(const Wildcard& user) const {
  if (!names_user) return *this;
  Glob glob{{}, variable};
  for (const Wildcard& name : names) {
    std::vector<std::string>& pieces = glob.names.emplace_back().pieces;
    for (const std::string& piece : name.pieces) {
      pieces.emplace_back();
      for (const char letter : piece) {
        if (letter != kUserMark) {
          pieces.back() += letter;
          continue;
        }
        pieces.back() += user.pieces.front();
        pieces.insert(pieces.end(), user.pieces.begin() + 1, user.pieces.end());
      }
    }
    // Two stars that meet are one.
    if (pieces.size() > 2)
      pieces.erase(std::remove(pieces.begin() + 1, pieces.end() - 1, ""), pieces.end() - 1);
  }
  return glob;
}

Glob Glob::up_to_user() const {
  const auto last = std::ranges::find_if(
      names, [](const Wildcard& name) { return name.text().find(kUserMark) != std::string::npos; });
  return {{names.begin(), last == names.end() ? last : last + 1}, variable, names_user};
}

bool Glob::matches(std::string_view path) const { return follow(*this, path).live.back(); }

bool Glob::covers(std::string_view path) const { return follow(*this, path).covered; }

std::vector<Glob> Glob::beneath(std::string_view folder) const {
  const GlobProgress progress = follow(*this, folder);
  if (progress.covered) return {Glob()};
  std::vector<Glob> rests;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const bool follows_any_depth = i > 0 && progress.live[i - 1] && names[i - 1].pieces.empty();
    if (progress.live[i] && !follows_any_depth) rests.push_back({{names.begin() + i, names.end()}});
  }
  return rests;
}

std::string Glob::example() const {
  std::string path;
  for (const Wildcard& name : names) path.append("/").append(name.pieces.empty() ? "x" : name.example());
  return path.empty() ? "/" : path;
}

std::string Glob::text() const {
  std::string text;
  for (const Wildcard& name : names) text.append("/").append(name.text());
  for (std::size_t at = text.find(kUserMark); names_user && at != text.npos; at = text.find(kUserMark, at))
    text.replace(at, 1, kUserVariable);
  if (!variable.empty()) return std::string(variable) + text;
  return starts_anywhere() ? text.substr(1) : text.empty() ? "/" : text;
}

}  // namespace cordon::policy
