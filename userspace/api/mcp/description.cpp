#include "userspace/api/mcp/description.hpp"

#include <fmt/core.h>

#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/mcp/toolbox.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::mcp {
namespace {

// A catalogue that is longer than this is given as names, and then as counts.
constexpr std::size_t kCatalogueBytes = 6000;
constexpr std::size_t kSummaryBytes = 100;

constexpr std::string_view kFreshUsage =
    "Runs {} in a fresh sandbox and returns what it prints. Nothing lasts between runs, so write one "
    "program for the whole task and print only what you need.\n";
constexpr std::string_view kSessionUsage =
    "Runs {} in a sandbox and returns what it prints. Every run shares one session: {}, files and background "
    "processes last, so load data once and build on it. A timeout interrupts the run and keeps the rest. A "
    "result says so when the session is new or has ended.\n";
constexpr std::string_view kNotebookUsage =
    "As in a notebook, the value of a final expression, each display(x) and each matplotlib figure come back "
    "too.\n";
constexpr std::string_view kBuiltIns =
    "Built in:\n"
    "- call_tool(name, **arguments) returns the tool's value: structured data, or else its text. It may be "
    "awaited, and calls under asyncio.gather or in threads run in parallel. A failure raises ToolError.\n"
    "- list_tools(query) returns the matching tools with their JSON schemas.\n";

bool runs_python(const controller::ActionRequest& base) {
  return base.runtime == &controller::kPythonRuntime;
}

std::string language_of(const controller::ActionRequest& base) {
  return runs_python(base) ? "Python" : std::string(base.runtime->name);
}

std::string usage_text(const controller::ActionRequest& base) {
  std::string text = base.session.empty() ? fmt::format(kFreshUsage, language_of(base))
                                          : fmt::format(kSessionUsage, language_of(base),
                                                        runs_python(base) ? "variables, imports"
                                                                          : "the folder, exported variables");
  if (!runs_python(base)) {
    return text +
           "Files written to /output come back with the result.\n"
           "What the policy does not grant fails and is logged. Retrying will not help.\n";
  }
  const bool is_notebook = base.notebook.value_or(true);
  return text.append(is_notebook ? kNotebookUsage : "").append(kBuiltIns) + "Files written to /output" +
         (is_notebook ? "" : ", and open matplotlib figures,") +
         " come back with the result.\n"
         "What the policy does not grant raises PermissionError and is logged. Retrying will not help.\n";
}

std::string signature_line(const broker::Tool& tool, bool asks) {
  const Json schema = tool.input_schema.empty() ? Json() : parse_json(tool.input_schema);
  const Json& required = member(schema, "required");
  std::string parameters;
  for (const auto& [name, property] : member(schema, "properties").items()) {
    parameters += (parameters.empty() ? "" : ", ") + name;
    if (std::find(required.begin(), required.end(), name) == required.end()) parameters += "?";
    if (const std::string& type = text_member(property, "type"); !type.empty()) parameters += ": " + type;
  }
  const std::string_view description = tool.description;
  const std::string_view summary =
      description.substr(0, std::min(description.find('\n'), description.find(". ")));
  return printable(fmt::format("- {}({}){} {}", tool.name, parameters, asks ? " [needs approval]" : "",
                               shorten(summary, kSummaryBytes))) +
         "\n";
}

std::string catalogue_text(const ServerOptions& options) {
  std::string signatures;
  std::string names;
  std::map<std::string, std::size_t> counts;
  for (const broker::Tool& tool : options.toolbox->tools()) {
    const auto decision =
        options.policy ? options.policy->decide_tool(tool.name) : policy::ToolDecision{{true}};
    if (!decision.allowed && !decision.ask) continue;
    if (signatures.size() <= kCatalogueBytes) signatures += signature_line(tool, decision.ask);
    names += " " + tool.name;
    ++counts[tool.name.substr(0, tool.name.find('.'))];
  }
  if (counts.empty()) return "There are no tools to call.\n";
  if (signatures.size() <= kCatalogueBytes) return "Tools (? marks an optional argument):\n" + signatures;
  if (names.size() <= kCatalogueBytes) return "Tools (list_tools gives their arguments):" + names + "\n";
  std::string text = "Tools (find them with list_tools):";
  for (const auto& [server, count] : counts) text += fmt::format(" {}.* ({})", server, count);
  return text + "\n";
}

}  // namespace

Json describe_execute_code(const ServerOptions& options) {
  std::string text = usage_text(options.base);
  text += options.policy ? options.policy->summary() : options.policy_summary;
  if (options.base.timeout)
    text += fmt::format("On this server a run may take {:g} s at most.\n", *options.base.timeout);
  if (!options.base.input.empty()) text += "The user's files are in /input, read-only.\n";
  if (!options.base.workspace.empty())
    text += "${workspace} is " + printable(options.base.workspace) + ". What you write there lasts.\n";
  if (runs_python(options.base))
    text += options.toolbox ? catalogue_text(options) : "There are no tools to call.\n";
  if (options.toolbox)
    for (const std::string& problem : options.toolbox->problems())
      text += "Unavailable server " + problem + "\n";
  return {
      {"name", kExecuteCode},
      {"title", "Run " + language_of(options.base)},
      {"description", text},
      {"inputSchema",
       {{"type", "object"},
        {"properties",
         {{"code", {{"type", "string"}, {"description", "The " + language_of(options.base) + " program"}}}}},
        {"required", {"code"}},
        {"additionalProperties", false}}}};
}

}  // namespace cordon::mcp
