// How anything starts an action. The controller implements this, and so does the client of its socket.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/broker/tool.hpp"
#include "userspace/controller/result.hpp"
#include "userspace/controller/runtime.hpp"

namespace cordon::controller {

struct ActionRequest {
  const Runtime* runtime = &kPythonRuntime;
  // If the runtime takes `code`, `argv` is what that code sees, as sys.argv. If not, it is the command line.
  std::string code;
  std::string filename;  // for tracebacks; empty for code that came from no file
  std::vector<std::string> argv;

  std::string session;           // the caller's name for it; empty for a guest of the action's own
  std::optional<bool> notebook;  // whether to fill the result's `results`; by default, in a session
  bool moves_file = false;       // it is a put_file or get_file, whose result the caller does not see

  // Claimed by the caller, and logged as such.
  std::string tool_call_id;
  std::string agent;
  std::string conversation_id;
  std::string traceparent;
  std::vector<HeldLabel> labels;  // to hold from the start

  std::string profile;                // empty for the controller's own policy
  std::vector<std::string> ceilings;  // TOML texts that narrow the profile
  std::optional<double> timeout;      // seconds
  std::string input;                  // absolute host folders, or empty
  std::string output;
  std::string workspace;
  std::string working_directory;  // a host folder to start in and to read; empty for /output
  bool screen = false;            // screen the code and block on findings, whatever the policy's mode

  std::string
      cwd;  // where to start, as the guest sees it; a relative path starts where the action otherwise would
  std::map<std::string, std::string> env;  // added to the guest's environment; the values are never logged

  std::shared_ptr<broker::ToolSource> tools;   // may be null
  std::shared_ptr<broker::Approver> approver;  // null: the answer is no
  // Whether the result's files carry their content. By default only those of a private /output do.
  std::optional<bool> file_content;
  bool files_optional = false;  // the action does not fail for a file that cannot be returned

  std::string stdin_text;
  bool stdin_open = false;               // RunningAction::send_input supplies more after `stdin_text`
  std::shared_ptr<const Fd> stdin_file;  // a regular file, open only for reading, in place of those two
  std::optional<vmm::TerminalSize> tty;  // the standard streams are a terminal, at which the input is typed

  bool is_notebook() const { return runtime == &kPythonRuntime && notebook.value_or(!session.empty()); }
};

// Why an action did not run.
struct Refusal {
  enum class Cause { kInvalid, kBusy, kSetUp };
  Cause cause = Cause::kSetUp;
  std::string message;
};

enum class Stream { kOut, kError };

// Called on the io_context's thread, and never from inside Runner::start. The last call is to exactly one
// of `finished` and `refused`.
struct ActionEvents {
  std::function<void(ActionResult)> finished;
  std::function<void(Refusal)> refused;
  // Optional. Output that is streamed here is left out of the result.
  std::function<void(Stream, std::string_view)> output;
  // Optional. All that the action holds, ahead of the first output since it gained one.
  std::function<void(const std::vector<HeldLabel>&)> labelled;
};

// Dropping this handle leaves the action running. Its methods do nothing once the action has ended.
class RunningAction {
 public:
  virtual ~RunningAction() = default;

  // Empty while a client has not yet heard it from the controller.
  virtual std::string id() const = 0;
  virtual void cancel() = 0;
  // One call at a time; empty `bytes` close the input. `sent` learns whether the action still reads.
  virtual void send_input(std::string bytes, std::function<void(bool)> sent) = 0;
  // Does nothing unless the action has a terminal.
  virtual void resize(vmm::TerminalSize size) = 0;
};

class Runner {
 public:
  virtual ~Runner() = default;

  virtual std::shared_ptr<RunningAction> start(ActionRequest request, ActionEvents events) = 0;
};

}  // namespace cordon::controller
