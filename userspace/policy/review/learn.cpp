#include "userspace/policy/review/learn.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "userspace/common/text.hpp"
#include "userspace/policy/host_paths.hpp"

namespace cordon::policy {
namespace {

using Names = std::set<std::string>;

// Fewer files than this in one folder are granted one by one.
constexpr std::size_t kFilesWorthAPattern = 4;

// JSON's escapes are TOML's too, and none lets text from the log break out of the string.
std::string toml_string(std::string_view text) {
  std::string quoted;
  append_json_string(quoted, text);
  return quoted;
}

std::string toml_list(const std::string& key, const Names& values) {
  std::string text;
  for (const std::string& value : values) text += "  " + toml_string(value) + ",\n";
  return text.empty() ? "" : key + " = [\n" + text + "]\n";
}

std::string toml_table(const std::string& name, const std::string& body) {
  return body.empty() ? "" : "\n[" + name + "]\n" + body;
}

// Granting all of one of these for the sake of a few files would give away far more.
bool is_broad(const std::string& folder) {
  const std::size_t depth = split_path(folder).size();
  return depth < 2 || (depth == 2 && (is_within(folder, "/home") || is_within(folder, "/var")));
}

bool has_folder_above(const Names& paths, std::string path) {
  while (path != "/") {
    path = parent_of(path);
    if (paths.contains(path)) return true;
  }
  return false;
}

// Drops paths beneath others, and joins files with one ending in one folder.
Names patterns_for(const Names& paths) {
  std::map<std::pair<std::string, std::string>, Names> by_folder_and_ending;
  for (const std::string& path : paths) {
    if (has_folder_above(paths, path)) continue;
    const std::size_t dot = path.rfind('.');
    const bool has_ending = dot != path.npos && dot > path.rfind('/') + 1;
    by_folder_and_ending[{parent_of(path), has_ending ? path.substr(dot) : ""}].insert(path);
  }
  Names patterns;
  for (const auto& [key, files] : by_folder_and_ending) {
    const auto& [folder, ending] = key;
    if (files.size() >= kFilesWorthAPattern && !ending.empty() && !is_broad(folder)) {
      patterns.insert(Glob{{Wildcard{{"", ending}}}}.under(folder).text());
    } else {
      for (const std::string& path : files) patterns.insert(Glob::literal(path).text());
    }
  }
  return patterns;
}

// Collects the grants that refusals call for, and writes them as TOML.
class Learner {
 public:
  explicit Learner(const Explainer& current) : current_(current) {}

  // Throws Error if no grant should be printed for it.
  void add(const Question& question) {
    const bool is_path = question.is_about_a_path();
    const Explanation now =
        is_path ? current_.explain_resolved(question.target, static_cast<Access>(question.kind))
        : question.kind == Kind::kTool
            ? explain_decision(current_.policy().decide_tool(question.target, false))
            : current_.explain(question);
    if (now.verdict != Verdict::kDeny) return;
    if (now.rule != kDefaultDeny) throw Error(now.rule + " forbids it");
    if (!is_utf8(question.target) || printable(question.target) != question.target) {
      throw Error("its name has characters that cannot be reviewed");
    }
    if (is_path) return add_path(question);
    if (question.kind == Kind::kRequest) throw Error("add its method and path to the host's rule yourself");
    if (question.kind == Kind::kTool) {
      tools_.insert(Wildcard{{question.target}}.text());
      return;
    }
    const Peer peer = Peer::parse(question.target);
    if (peer.address) ports_["cidr = " + toml_string(Cidr{*peer.address}.text())].insert(peer.port);
    if (peer.host) ports_["host = " + toml_string(peer.host->text())].insert(peer.port);
  }

  std::string toml() {
    auto& [read, write, exec] = paths_;
    std::erase_if(read, [&](const std::string& path) {
      return paths_[1].contains(path) || paths_[2].contains(path) || has_folder_above(paths_[1], path);
    });
    Names programs;
    for (const std::string& path : exec) programs.insert(Glob::literal(path).text());
    std::string text =
        "version = 1\n" +
        toml_table("files", toml_list("read", patterns_for(read)) + toml_list("write", patterns_for(write))) +
        toml_table("exec", toml_list("allow", programs));
    for (const auto& [peer, ports] : ports_) {
      std::string list;
      for (const unsigned port : ports) list += (list.empty() ? "" : ", ") + std::to_string(port);
      text += "\n[[network.allow]]\n" + peer + "\nports = [" + list + "]\n";
    }
    return text + toml_table("tools", toml_list("allow", tools_));
  }

 private:
  void add_path(const Question& question) {
    const std::string& path = question.target;
    if (Glob::parse(Glob::literal(path).text()).prefix() != path) throw Error("it is not a normal path");
    if (is_within(path, "/proc") || is_within(path, "/sys")) throw Error("no rule can grant it");
    if (is_broad(path) && is_folder(path)) throw Error("a grant of that folder would cover too much");
    paths_[static_cast<int>(question.kind)].insert(path);
  }

  const Explainer& current_;
  std::array<Names, std::size(kAccesses)> paths_;
  std::map<std::string, std::set<unsigned>> ports_;
  Names tools_;
};

}  // namespace

LearnedPolicy learn(const Explainer& current, const std::vector<Question>& refused) {
  Learner learner(current);
  LearnedPolicy learned;
  for (const Question& question : refused) {
    try {
      learner.add(question);
    } catch (const Error& error) {
      learned.skipped.push_back(printable(question.text() + ": " + error.what()));
    }
  }
  learned.toml = learner.toml();
  return learned;
}

}  // namespace cordon::policy
