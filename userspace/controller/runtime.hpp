#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "vmm/channel/messages.hpp"

namespace cordon::policy {
class Policy;
}

namespace cordon::controller {

struct ActionRequest;
struct Plan;

// How an interpreter is warmed up: `program` loads the modules of `preload`, and saves itself as a template.
struct WarmUp {
  vmm::Program program;
  std::vector<std::string> preload;
};

// One way to run an action. Each is defined by a file in runtimes/, and has a row below.
struct Runtime {
  std::string_view name;    // the "language" of the log and of `ps`
  bool takes_code = false;  // if not, the request's argv is a command line
  bool can_screen = false;
  bool reports_lines = false;  // the guest says which line of the code caused each refusal
  const char* program = "";  // that each cell loads afresh to run the code, if any: a path, or a name in PATH
  // Null if each cell loads its program afresh.
  WarmUp (*warm_up)(const policy::Policy&) = nullptr;
  // Tells a cell what to run.
  void (*set_task)(vmm::Start&, const ActionRequest&, const Plan&) = nullptr;
};

extern const Runtime kPythonRuntime;
extern const Runtime kBashRuntime;
extern const Runtime kJavaScriptRuntime;
extern const Runtime kTypeScriptRuntime;
extern const Runtime kProgramRuntime;

// For the Start of a session: what makes a shell's folder and exported variables last.
vmm::ProvidedFile shell_prelude();

// The runtime for code in that language. Throws Error, with the names that there are.
const Runtime& find_language(std::string_view name);

}  // namespace cordon::controller
