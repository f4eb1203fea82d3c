#include "userspace/api/mcp/description.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <sstream>

#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/mcp/toolbox.hpp"
#include "userspace/broker/catalogue.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::mcp {
namespace {

// Claude Code keeps 2 KB of a description, and as much of the instructions.
constexpr std::size_t kDescriptionBytes = 2000;
constexpr std::size_t kLeastCatalogueBytes = 300;
constexpr std::size_t kSummaryBytes = 80;
constexpr std::size_t kProblemsBytes = 250;
constexpr std::array kMainPackages = {"numpy",    "pandas", "polars",  "scipy",  "matplotlib", "seaborn",
                                      "sklearn",  "sympy",  "pyarrow", "duckdb", "openpyxl",   "docx",
                                      "pptx",     "pypdf",  "PIL",     "torch",  "bs4",        "lxml",
                                      "requests", "httpx",  "yaml"};

constexpr std::string_view kFreshUsage =
    "Runs {} in a fresh sandbox and returns what it prints. {} between runs, so write one "
    "program for the whole task and print only what you need.\n";
constexpr std::string_view kSessionUsage =
    "Runs {} in a sandbox and returns what it prints. Every run shares one session: {}, files and background "
    "processes last, so load data once and build on it. A timeout interrupts the run and keeps the rest. A "
    "result says so when the session is new or has ended.\n";
constexpr std::string_view kNotebookUsage =
    "As in a notebook, the value of a final expression, each display(x) and each matplotlib figure come back "
    "too.\n";
constexpr std::string_view kBuiltIns =
    "Built in: call_tool(name, **arguments) returns a tool's data, or else its text, or raises ToolError. "
    "Under "
    "asyncio.gather, calls run in parallel. call_tool_result returns all of its content. list_tools(query) "
    "gives "
    "the matching tools' signatures and schemas.\n";

bool runs_python(const controller::ActionRequest& base) {
  return base.runtime == &controller::kPythonRuntime;
}

std::string language_of(const controller::ActionRequest& base) {
  return runs_python(base) ? "Python" : std::string(base.runtime->name);
}

std::string usage_text(const ServerOptions& options) {
  const controller::ActionRequest& base = options.base;
  const bool has_lasting_files = !base.output.empty() || !base.workspace.empty();
  std::string text =
      base.session.empty()
          ? fmt::format(kFreshUsage, language_of(base),
                        has_lasting_files ? "No variable lasts" : "Nothing lasts")
          : fmt::format(kSessionUsage, language_of(base),
                        runs_python(base) ? "variables, imports" : "the folder, exported variables");
  const bool is_notebook = base.notebook.value_or(true);
  if (runs_python(base)) {
    text += options.policy ? python_summary(*options.policy) : options.python_summary;
    if (is_notebook) text += kNotebookUsage;
  }
  if (!base.input.empty()) text += "The user's files are in /input, read-only.\n";
  text += fmt::format("Files written to /output{} come back with the result{}.\n",
                      runs_python(base) && !is_notebook ? ", and open matplotlib figures," : "",
                      base.output.empty() ? "" : ", and stay there for later runs");
  if (!base.workspace.empty())
    text += "${workspace} is " + shorten(printable(base.workspace), 200) + ". What you write there lasts.\n";
  if (base.timeout) text += fmt::format("On this server a run may take {:g} s at most.\n", *base.timeout);
  return text;
}

// Long lines give way first, so that the limits at the end stay.
std::string policy_text(const ServerOptions& options, std::size_t room) {
  const std::string summary = options.policy ? options.policy->summary() : options.policy_summary;
  for (std::size_t width = room; width > 20; width = width * 3 / 4) {
    std::string text;
    std::istringstream lines(summary);
    for (std::string line; std::getline(lines, line);) text += shorten(line, width) + "\n";
    if (text.size() <= room) return text;
  }
  return "";
}

// The fullest form that fits.
std::string catalogue_text(const ServerOptions& options, std::size_t room) {
  std::string described = "Tools (? marks an optional argument):\n";
  std::string signatures = described;
  std::string names = "Tools (list_tools gives their arguments):";
  std::map<std::string, std::size_t> counts;
  for (const broker::Tool& tool : options.toolbox->tools()) {
    const auto decision =
        options.policy ? options.policy->decide_tool(tool.name) : policy::ToolDecision{{true}};
    if (!decision.allowed && !decision.ask) continue;
    names += " " + tool.name;
    ++counts[tool.name.substr(0, tool.name.find('.'))];
    if (signatures.size() > room) continue;
    const std::string line = "- " + broker::signature(tool) + (decision.ask ? " [needs approval]" : "");
    const std::string_view about = tool.description;
    const std::string_view summary = about.substr(0, std::min(about.find('\n'), about.find(". ")));
    signatures += line + "\n";
    described += line + " " + printable(shorten(summary, kSummaryBytes)) + "\n";
  }
  if (counts.empty()) return "There are no tools to call.\n";
  for (const std::string& form : {described, signatures, names + "\n"})
    if (form.size() <= room) return form;
  std::string text = "Tools (find them with list_tools):";
  for (const auto& [server, count] : counts) text += fmt::format(" {}.* ({})", server, count);
  return shorten(text, room - 1) + "\n";
}

std::size_t room_after(std::size_t used) { return kDescriptionBytes - std::min(used, kDescriptionBytes); }

std::string description_text(const ServerOptions& options) {
  std::string text = usage_text(options);
  if (!options.toolbox || !runs_python(options.base))
    return text + policy_text(options, room_after(text.size()));
  text += kBuiltIns;
  std::string problems;
  for (const std::string& problem : options.toolbox->problems())
    problems += "Unavailable server " + problem + "\n";
  problems = shorten(problems, kProblemsBytes);
  const std::size_t room = room_after(text.size() + problems.size());
  text += policy_text(options, room - std::min(room, std::max(kLeastCatalogueBytes, room / 2)));
  text += catalogue_text(options, std::max(room_after(text.size() + problems.size()), kSummaryBytes));
  return shorten(text + problems, kDescriptionBytes);
}

}  // namespace

std::string python_summary(const policy::Policy& policy) {
  namespace fs = std::filesystem;
  std::error_code unreadable;
  const fs::path interpreter = policy.python().interpreter;
  const fs::path real = fs::canonical(interpreter, unreadable);
  const fs::path venv = interpreter.parent_path().parent_path();
  const bool is_venv = fs::exists(venv / "pyvenv.cfg", unreadable);
  const fs::path prefix = is_venv ? venv : real.parent_path().parent_path();
  std::string name = real.filename();
  if (!name.starts_with("python3.")) {  // a copy, as some virtual environments hold
    for (const auto& entry : fs::directory_iterator(prefix / "lib", unreadable))
      if (entry.path().filename().string().starts_with("python3.")) name = entry.path().filename();
  }
  if (!name.starts_with("python3.")) return "";
  std::string packages;
  for (const char* package : kMainPackages) {
    const auto holds = [&](const fs::path& folder) {
      return fs::exists(prefix / folder / package, unreadable);
    };
    if (holds("lib/" + name + "/site-packages") || holds("lib64/" + name + "/site-packages") ||
        holds("lib/python3/dist-packages") || holds("local/lib/" + name + "/dist-packages"))
      packages.append(packages.empty() ? ", with " : ", ").append(package);
  }
  return "Python " + printable(name.substr(std::strlen("python"))) + packages + ".\n";
}

std::string instructions(const ServerOptions& options) {
  std::string text = "Use execute_code to compute, to work on files and to chain tools. It runs " +
                     language_of(options.base) + " in a sandbox, and only what it prints returns to you. ";
  if (options.toolbox && runs_python(options.base))
    text +=
        "To find a tool, run: for t in list_tools(\"some words\"): print(t[\"signature\"], "
        "t[\"description\"])\n";
  text += "Large files come back as links. What the policy does not grant fails and is logged.\n";
  return text + policy_text(options, room_after(text.size()));
}

Json describe_execute_code(const ServerOptions& options) {
  return {
      {"name", kExecuteCode},
      {"title", "Run " + language_of(options.base)},
      {"description", description_text(options)},
      {"inputSchema",
       {{"type", "object"},
        {"properties",
         {{"code", {{"type", "string"}, {"description", "The " + language_of(options.base) + " program"}}}}},
        {"required", {"code"}},
        {"additionalProperties", false}}}};
}

}  // namespace cordon::mcp
