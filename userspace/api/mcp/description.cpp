#include "userspace/api/mcp/description.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <sstream>

#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/mcp/toolbox.hpp"
#include "userspace/broker/signature.hpp"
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
    "Runs {} in a sandbox and returns what it prints. Every run shares one session: {} and background "
    "processes last, so load data once and build on it. A timeout interrupts the run and keeps the rest. A "
    "result says so when the session is new or has ended.\n";
constexpr std::string_view kNotebookUsage =
    "As in a notebook, the value of a final expression, each display(x) and each matplotlib figure come back "
    "too.\n";

// What a model is told about one language.
struct LanguageGuide {
  std::string_view title;
  broker::Notation notation;
  std::string_view lasting;  // in a session
  std::string_view usage;
  std::string_view built_ins;
  std::string_view lister;
  std::string_view search_example;
};

constexpr LanguageGuide kPythonGuide{
    .title = "Python",
    .notation = broker::Notation::kPython,
    .lasting = "variables, imports, files",
    .built_ins =
        "Built in: call_tool(name, **arguments) returns a tool's data, or else its text, or raises "
        "ToolError. "
        "Under asyncio.gather, calls run in parallel. call_tool_result returns all of its content. "
        "list_tools(query) gives the matching tools' signatures and schemas.\n",
    .lister = "list_tools",
    .search_example = R"(for t in list_tools("some words"): print(t["signature"], t["description"]))"};

constexpr LanguageGuide kBashGuide{
    .title = "bash",
    .notation = broker::Notation::kShell,
    .lasting = "the folder, exported variables, files",
    .usage = "Beyond bash's builtins, it can run only the programs that are granted below.\n",
    .built_ins =
        "Commands: `call_tool NAME [JSON]` prints a tool's data, or else its text, as JSON, and exits "
        "non-zero "
        "if it fails. With --result first, it prints all of its content. `list_tools [WORDS]` prints the "
        "matching tools' signatures and schemas.\n",
    .lister = "list_tools",
    .search_example = "list_tools some words"};

constexpr LanguageGuide kJavaScriptGuide{
    .title = "JavaScript",
    .notation = broker::Notation::kJavaScript,
    .lasting = "variables do not last, but files",
    .usage = "It runs on Node.js, with top-level await, and import or require. Print with console.log.\n",
    .built_ins =
        "Built in: await tools.server.name(args), or await callTool(name, args), returns a tool's data, or "
        "else "
        "its text, or throws ToolError. Under Promise.all, calls run in parallel. callToolResult returns all "
        "of "
        "its content. await listTools(query) gives the matching tools' signatures and schemas.\n",
    .lister = "listTools",
    .search_example =
        R"(for (const t of await listTools("some words")) console.log(t.signature, t.description))"};

bool runs_python(const controller::ActionRequest& base) {
  return base.runtime == &controller::kPythonRuntime;
}

LanguageGuide guide_for(const controller::ActionRequest& base) {
  if (runs_python(base)) return kPythonGuide;
  if (base.runtime == &controller::kBashRuntime) return kBashGuide;
  LanguageGuide guide = kJavaScriptGuide;
  if (base.runtime == &controller::kTypeScriptRuntime) guide.title = "TypeScript";
  return guide;
}

// What a description is about.
struct Offer {
  const controller::ActionRequest& base;
  const policy::Policy* policy;  // null where another process holds it
  std::string policy_summary;
  std::string python_summary;
  const std::vector<broker::Tool>* tools = nullptr;  // null if none can ever be called
  std::vector<std::string> problems;
  LanguageGuide guide = guide_for(base);
};

Offer offer_of(const ServerOptions& options) {
  const policy::Policy* policy = options.policy.get();
  return {options.base,
          policy,
          policy ? policy->summary() : options.policy_summary,
          policy ? python_summary(*policy) : options.python_summary,
          options.toolbox ? &options.toolbox->tools() : nullptr,
          options.toolbox ? options.toolbox->problems() : std::vector<std::string>()};
}

std::string usage_text(const Offer& offer) {
  const controller::ActionRequest& base = offer.base;
  const bool has_lasting_files = !base.output.empty() || !base.workspace.empty();
  std::string text = base.session.empty()
                         ? fmt::format(kFreshUsage, offer.guide.title,
                                       has_lasting_files ? "No variable lasts" : "Nothing lasts")
                         : fmt::format(kSessionUsage, offer.guide.title, offer.guide.lasting);
  text += offer.guide.usage;
  const bool is_notebook = base.notebook.value_or(true);
  if (runs_python(base)) {
    text += offer.python_summary;
    if (is_notebook) text += kNotebookUsage;
  }
  if (!base.input.empty()) text += "The user's files are in /input, read-only.\n";
  text += fmt::format("Files written to /output{} come back with the result{}.\n",
                      runs_python(base) && !is_notebook ? ", and open matplotlib figures," : "",
                      base.output.empty() ? "" : ", and stay there for later runs");
  if (!base.workspace.empty())
    text += "${workspace} is " + shorten(printable(base.workspace), 200) + ". What you write there lasts.\n";
  if (!base.cwd.empty() || !base.workspace.empty())
    text +=
        "Runs start in " + (base.cwd.empty() ? "${workspace}" : shorten(printable(base.cwd), 200)) + ".\n";
  if (base.timeout) text += fmt::format("On this server a run may take {:g} s at most.\n", *base.timeout);
  return text;
}

// Long lines give way first, so that the limits at the end stay.
std::string policy_text(const Offer& offer, std::size_t room) {
  for (std::size_t width = room; width > 20; width = width * 3 / 4) {
    std::string text;
    std::istringstream lines(offer.policy_summary);
    for (std::string line; std::getline(lines, line);) text += shorten(line, width) + "\n";
    if (text.size() <= room) return text;
  }
  return "";
}

// The fullest form that fits.
std::string catalogue_text(const Offer& offer, std::size_t room) {
  std::string described = "Tools (? marks an optional argument):\n";
  std::string signatures = described;
  std::string names = fmt::format("Tools ({} gives their arguments):", offer.guide.lister);
  std::map<std::string, std::size_t> counts;
  for (const broker::Tool& tool : *offer.tools) {
    const auto decision = offer.policy ? offer.policy->decide_tool(tool.name) : policy::ToolDecision{{true}};
    if (!decision.allowed && !decision.ask) continue;
    names += " " + tool.name;
    ++counts[tool.name.substr(0, tool.name.find('.'))];
    if (signatures.size() > room) continue;
    const std::string line =
        "- " + broker::signature(tool, offer.guide.notation) + (decision.ask ? " [needs approval]" : "");
    const std::string_view about = tool.description;
    const std::string_view summary = about.substr(0, std::min(about.find('\n'), about.find(". ")));
    signatures += line + "\n";
    described += line + " " + printable(shorten(summary, kSummaryBytes)) + "\n";
  }
  if (counts.empty()) return "There are no tools to call.\n";
  for (const std::string& form : {described, signatures, names + "\n"})
    if (form.size() <= room) return form;
  std::string text = fmt::format("Tools (find them with {}):", offer.guide.lister);
  for (const auto& [server, count] : counts) text += fmt::format(" {}.* ({})", server, count);
  return shorten(text, room - 1) + "\n";
}

std::size_t room_after(std::size_t used) { return kDescriptionBytes - std::min(used, kDescriptionBytes); }

std::string description_text(const Offer& offer) {
  std::string text = usage_text(offer);
  if (!offer.tools) return text + policy_text(offer, room_after(text.size()));
  text += offer.guide.built_ins;
  std::string problems;
  for (const std::string& problem : offer.problems) problems += "Unavailable server " + problem + "\n";
  problems = shorten(problems, kProblemsBytes);
  const std::size_t room = room_after(text.size() + problems.size());
  text += policy_text(offer, room - std::min(room, std::max(kLeastCatalogueBytes, room / 2)));
  text += catalogue_text(offer, std::max(room_after(text.size() + problems.size()), kSummaryBytes));
  return shorten(text + problems, kDescriptionBytes);
}

Json tool_entry(const Offer& offer) {
  const std::string title(offer.guide.title);
  return {{"name", kExecuteCode},
          {"title", "Run " + title},
          {"description", description_text(offer)},
          {"inputSchema",
           {{"type", "object"},
            {"properties", {{"code", {{"type", "string"}, {"description", "The " + title + " program"}}}}},
            {"required", {"code"}},
            {"additionalProperties", false}}}};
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
  const Offer offer = offer_of(options);
  std::string text = fmt::format(
      "Use execute_code to compute, to work on files and to chain tools. It runs {} in a sandbox, and only "
      "what "
      "it prints returns to you. ",
      offer.guide.title);
  if (offer.tools) text += fmt::format("To find a tool, run: {}\n", offer.guide.search_example);
  text += "Large files come back as links. What the policy does not grant fails and is logged.\n";
  return text + policy_text(offer, room_after(text.size()));
}

Json describe_execute_code(const ServerOptions& options) { return tool_entry(offer_of(options)); }

Json describe_execute_code(const controller::ActionRequest& base, const policy::Policy& policy,
                           const std::vector<broker::Tool>& tools) {
  return tool_entry(
      {base, &policy, policy.summary(), python_summary(policy), tools.empty() ? nullptr : &tools, {}});
}

}  // namespace cordon::mcp
