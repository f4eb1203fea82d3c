// The calls of guest/abi.h, by which the Python runner talks to its cell. Any guest may make them.
#include "vmm/linux/access/decision.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/private_files.hpp"
#include "vmm/linux/files/resolver.hpp"
#include "vmm/linux/files/standard_input.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/processes/startup.hpp"
#include "vmm/linux/processes/template.hpp"
#include "vmm/linux/sessions/attribution.hpp"
#include "vmm/linux/sessions/turns.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

Outcome fetch_reply(Thread& thread, GuestBytes buffer, std::size_t capacity) {
  return thread.broker().fetch_reply(buffer, capacity);
}

Outcome attach(Thread& thread, GuestAddress line_reporter) {
  Process& process = thread.process();
  const long ring = TRY(process.output.attach(process.memory));
  process.line_reporter = line_reporter;
  return ring;
}

Outcome save(Thread& thread) { return cell.start.saves_template() ? save_template(thread) : Errno{EPERM}; }

// A script that the guest may read keeps its own path, so that it finds its neighbours.
std::string script_path(Thread& thread, const std::string& filename) {
  if (!filename.starts_with('/')) return kActionScript;
  const Result<Location> script =
      resolve(thread, GuestFd::kWorkingDirectory, filename, CORDON_OP_READ, Follow::kAlways);
  const bool readable =
      script && (*script).kind == Location::kOther && decide_file(CORDON_OP_READ, *script).allowed();
  return readable ? filename : kActionScript;
}

// The fields are separated by zero bytes. The code goes last, since it may hold some.
std::string fields_of(Thread& thread, const Code& code) {
  std::string reply = std::to_string(code.environment.size()) + '\0';
  for (const std::string& variable : code.environment) reply += variable + '\0';
  reply += std::to_string(code.argv.size()) + '\0' + code.filename + '\0' +
           script_path(thread, code.filename) + '\0' + code.screen + '\0' + (code.notebook ? "1" : "") + '\0';
  (reply += has_input_file() ? "1" : "") += '\0';
  for (const std::string& argument : code.argv) reply += argument + '\0';
  return reply += code.source;
}

Result<std::string> await_fields(Thread& thread) {
  if (cell.started) {
    const Start turn = TRY(await_turn(thread));
    const bool is_relative = !turn.cwd.empty() && !turn.cwd.starts_with('/');
    return (is_relative ? turn.working_directory + '/' : "") + turn.cwd + '\0' +
           fields_of(thread, std::get<Code>(turn.task));
  }
  begin_action(thread);
  if (const auto* code = std::get_if<Code>(&cell.start.task)) return fields_of(thread, *code);
  open_session(thread);
  return std::string();
}

Outcome next_action(Thread& thread, GuestBytes buffer, std::size_t capacity) {
  std::string fields = TRY(await_fields(thread));
  thread.broker().set_reply(std::move(fields));
  return fetch_reply(thread, buffer, capacity);
}

Outcome request(Thread& thread, GuestBytes buffer, std::size_t capacity, GuestBytes message,
                std::size_t size) {
  if (!cell.started) return Errno{EPERM};
  if (size > UINT32_MAX) return Errno{EMSGSIZE};
  TRY(thread.broker().ask(message, size));
  return fetch_reply(thread, buffer, capacity);
}

Outcome report_line(Thread&, std::uint32_t line) {
  if (cell.started) cell.send(Line{line});
  return 0;
}

// An open file may have data in a buffer that only a full shutdown of the interpreter would write.
Outcome finish(Thread& thread, int code, int only_ask) {
  const std::vector<GuestFd> open = thread.state().descriptors.numbers();
  if (!open.empty() && open.back() > GuestFd{STDERR_FILENO}) return Errno{EBUSY};
  return only_ask ? 0 : thread.process().exit(thread, code);
}

Outcome action_number(Thread&) { return current_action(); }

constexpr Syscall kHypercalls[] = {
    {CORDON_CALL_ATTACH, "attach", typed<attach>},
    {CORDON_CALL_SAVE_TEMPLATE, "save_template", typed<save>},
    {CORDON_CALL_NEXT_ACTION, "next_action", typed<next_action>},
    {CORDON_CALL_REQUEST, "request", typed<request>},
    {CORDON_CALL_FETCH_REPLY, "fetch_reply", typed<fetch_reply>},
    {CORDON_CALL_REPORT_LINE, "report_line", typed<report_line>},
    {CORDON_CALL_FINISH, "finish", typed<finish>},
    {CORDON_CALL_END_TURN, "end_turn", typed<end_turn>},
    {CORDON_CALL_ACTION_NUMBER, "action_number", typed<action_number>},
};

}  // namespace

std::span<const Syscall> hypercalls() { return kHypercalls; }

}  // namespace cordon::vmm
