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

std::string case_path(std::string_view path, const std::string& folder, const std::string& workspace) {
  if (!is_within(path, kWorkspaceVariable)) {
    require_plain_path(path);
    return absolute_from(folder, path);
  }
  if (workspace.empty()) throw Error("there is no workspace; set `workspace` at the top of this file");
  const std::string rest = "." + std::string(path.substr(kWorkspaceVariable.size()));
  require_plain_path(rest);
  return absolute_from(workspace, rest);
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
          return Question{kind,
                          is_path ? case_path(target, folder, file.grants.workspace) : std::string(target)};
        };
        for (const auto& [question, at] : table.strings(kKindNames[i], question_about))
          file.cases.push_back({question, expected, at, circumstances});
      }
    });
  }
}

}  // namespace

CaseFile read_cases(std::string path, const std::string& workspace) {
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
