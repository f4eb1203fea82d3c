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

constexpr std::string_view kUsage =
    "Runs Python in a fresh sandbox and returns what it prints. Nothing lasts between runs, so write one "
    "program for the whole task and print only what you need.\n"
    "Built in:\n"
    "- call_tool(name, **arguments) returns the tool's value: structured data, or else its text. It may be "
    "awaited, and calls under asyncio.gather or in threads run in parallel. A failure raises ToolError.\n"
    "- list_tools(query) returns the matching tools with their JSON schemas.\n"
    "Files written to /output, and open matplotlib figures, come back with the result.\n"
    "What the policy does not grant raises PermissionError and is logged. Retrying will not help.\n";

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
  std::string text(kUsage);
  text += options.policy ? options.policy->summary() : options.policy_summary;
  if (options.base.timeout)
    text += fmt::format("On this server a run may take {:g} s at most.\n", *options.base.timeout);
  if (!options.base.input.empty()) text += "The user's files are in /input, read-only.\n";
  if (!options.base.workspace.empty())
    text += "${workspace} is " + printable(options.base.workspace) + ". What you write there lasts.\n";
  text += options.toolbox ? catalogue_text(options) : "There are no tools to call.\n";
  if (options.toolbox)
    for (const std::string& problem : options.toolbox->problems())
      text += "Unavailable server " + problem + "\n";
  return {{"name", kExecuteCode},
          {"title", "Run Python"},
          {"description", text},
          {"inputSchema",
           {{"type", "object"},
            {"properties", {{"code", {{"type", "string"}, {"description", "The Python program"}}}}},
            {"required", {"code"}},
            {"additionalProperties", false}}}};
}

}  // namespace cordon::mcp
