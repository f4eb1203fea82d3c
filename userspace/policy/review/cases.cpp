#include "userspace/policy/review/cases.hpp"

#include <filesystem>

#include "userspace/common/json.hpp"
#include "userspace/common/table_reader.hpp"
#include "userspace/common/toml_json.hpp"
#include "userspace/policy/host_paths.hpp"

namespace cordon::policy {
namespace {

// A case about a path that nobody meant is denied by default, and so would pass while it tests nothing.
void require_plain_path(std::string_view path) {
  reject_shell_syntax(path);
  if (path.empty() || path.front() == ' ' || path.back() == ' ')
    throw Error("it is empty or has a space at one end");
  if (holds_variable(path)) throw Error("variables are not expanded; write the full path");
  if (path.find('*') != path.npos)
    throw Error("a case is one path, not a pattern; put a real name in place of *");
}

// Nobody's real account, so that the cases give one result wherever they run.
Account tested_caller(std::string_view name) {
  if (name.empty() || name.find('/') != name.npos || name == "." || name == "..")
    throw Error("it is not a user's name");
  return {std::string(name), "/home/" + std::string(name)};
}

std::string case_path(std::string_view written, const std::string& folder, const CaseFile& file) {
  std::string start = folder;
  std::string path(written);
  for (const auto& [variable, value] :
       {std::pair(kWorkspaceVariable, file.grants.workspace), std::pair(kHomeVariable, file.caller.home)}) {
    if (!is_within(written, variable)) continue;
    if (value.empty()) throw Error("there is no workspace; set `workspace` at the top of this file");
    start = value;
    path.replace(0, variable.size(), ".");
  }
  const auto for_user = [&](const std::string& name) {
    std::string filled = path;
    for (std::size_t at = 0; (at = filled.find(kUserVariable, at)) != filled.npos; at += name.size())
      filled.replace(at, kUserVariable.size(), name);
    return filled;
  };
  require_plain_path(for_user("user"));
  return absolute_from(start, for_user(file.caller.name));
}

Circumstances read_circumstances(TableReader& given) {
  Circumstances circumstances;
  for (const auto& label : given.strings("labels", [](std::string_view name) { return std::string(name); }))
    circumstances.labels.push_back(label.value);
  given.value("arguments", [&](const toml::node& node) {
    if (!node.is_table()) throw Error("it must be a table, such as { to = \"ann@example.com\" }");
    return circumstances.arguments = dump_json(json_of(node));
  });
  return circumstances;
}

void read_verdicts(TableReader& verdicts, const Circumstances& circumstances, const std::string& folder,
                   CaseFile& file) {
  for (const Verdict expected : {Verdict::kAllow, Verdict::kAsk, Verdict::kDeny}) {
    verdicts.table(kVerdictNames[static_cast<int>(expected)], [&](TableReader& table) {
      for (std::size_t i = 0; i < kKindNames.size(); ++i) {
        const auto kind = static_cast<Kind>(i);
        const auto question_about = [&](std::string_view target) {
          const bool is_path = kind < Kind::kExec || (kind == Kind::kExec && target.find('/') != target.npos);
          return Question{kind, is_path ? case_path(target, folder, file) : std::string(target)};
        };
        for (const auto& [question, at] : table.strings(kKindNames[i], question_about))
          file.cases.push_back({question, expected, at, circumstances});
      }
    });
  }
}

}  // namespace

CaseFile read_cases(std::string path, const std::string& workspace, const std::string& user) {
  if (!path.ends_with(kCasesSuffix))
    path = std::filesystem::path(path).replace_extension().string().append(kCasesSuffix);
  CaseFile file{path};
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  const auto beside = [&](std::string_view name) {
    require_plain_path(name);
    return (folder / name).string();
  };
  auto errors = TableReader::read(path, read_small_file(path), [&](TableReader& top) {
    for (const auto& policy : top.strings("policies", beside)) file.sources.policies.push_back(policy.value);
    for (const auto& ceiling : top.strings("ceilings", beside))
      file.sources.ceilings.push_back(ceiling.value);
    if (!top.has("policies"))
      file.sources.policies = {path.substr(0, path.size() - kCasesSuffix.size()) + ".toml"};
    if (const auto input = top.string("input", beside)) file.grants.input = input->value;
    if (const auto output = top.string("output", beside)) file.grants.output = output->value;
    if (const auto own = top.string("workspace", beside)) file.grants.workspace = own->value;
    if (!workspace.empty()) file.grants.workspace = workspace;
    const auto named = top.string("user", tested_caller);
    file.caller = named && user.empty() ? named->value : tested_caller(user.empty() ? "user" : user);
    top.string("home", [&](std::string_view home) {
      require_plain_path(home);
      return file.caller.home = absolute_from(folder, home);
    });
    read_verdicts(top, {}, folder, file);
    top.tables("given",
               [&](TableReader& given) { read_verdicts(given, read_circumstances(given), folder, file); });
  });
  if (errors.empty() && file.cases.empty())
    errors.push_back({path, 0, 0, "it has no cases", "list some under [allow] and [deny]"});
  if (!errors.empty()) throw InvalidPolicy(std::move(errors));
  return file;
}

}  // namespace cordon::policy
