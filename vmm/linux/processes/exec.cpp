#include "vmm/linux/processes/exec.hpp"

#include "base/path.hpp"
#include "vmm/linux/access/effects.hpp"
#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/processes/task_table.hpp"
#include "vmm/view/wrappers.hpp"

namespace cordon::vmm {
namespace {

constexpr int kMaxScriptDepth = 5;

// A search of PATH tries one name in each folder in turn, and should leave one violation.
bool repeats_refusal(const Thread& thread, const Location& location) {
  if (thread.refused_program().empty()) return false;
  return location.real == thread.refused_program() ||
         (location.kind == Location::kMissing &&
          last_name(location.real) == last_name(thread.refused_program()));
}

// Common libraries try these commands as they start, and do without them.
bool is_harmless_probe(const Location& location, const std::vector<std::string>& argv) {
  constexpr std::pair<std::string_view, std::string_view> kProbes[] = {
      {"/usr/bin/lsb_release", "-a"},      // pip
      {"/usr/bin/rustc", "--version"},     // pip
      {"/usr/bin/fc-list", "--help"},      // matplotlib
      {"/usr/bin/lscpu", "--parse=core"},  // joblib
  };
  const cordon_verdict verdict = decide_file(CORDON_OP_EXEC, location).verdict;
  return !verdict.allowed && verdict.rule == CORDON_RULE_DEFAULT_DENY && argv.size() == 2 &&
         std::ranges::count(kProbes, std::pair<std::string_view, std::string_view>(location.real, argv[1]));
}

Result<Fd> open_program(Thread& thread, const Location& location, cordon_operation operation) {
  const Decision decision = decide_file(operation, location);
  if (!decision.allowed()) {
    if (location.kind == Location::kMissing && decide_file(CORDON_OP_STAT, location).allowed()) {
      return Errno{location.missing_because};
    }
    if (repeats_refusal(thread, location)) return Errno{EACCES};
  }
  // O_ASYNC tells the file_open hook that this is an exec. O_NONBLOCK keeps a FIFO from holding the cell up.
  const int flags = O_RDONLY | O_NONBLOCK | (operation == CORDON_OP_EXEC ? O_ASYNC : 0);
  Fd file;
  const Outcome opened = attempt(decision, [&]() -> Outcome {
    file = TRY(location.open(flags));
    return 0;
  });
  // An open that was interrupted has not been reported, and comes back here.
  if (!decision.allowed() && opened.error() != kRestart) thread.note_refused_program(location.real);
  TRY(opened);
  struct stat status {};
  TRY(host_call(SYS_fstat, file.get(), &status));
  if (!S_ISREG(status.st_mode)) return Errno{EACCES};
  TRY(host_call(SYS_faccessat2, file.get(), "", X_OK, AT_EMPTY_PATH | AT_EACCESS));
  return file;
}

// The interpreter and its one optional argument, or nothing if the file is no script.
Result<std::vector<std::string>> read_script_line(const Fd& file) {
  char start[256];
  std::string_view line(start, TRY(host_call(SYS_pread64, file.get(), start, sizeof start, 0)));
  if (!line.starts_with("#!")) return std::vector<std::string>();
  line = line.substr(2, line.find_first_of(std::string_view("\n\0", 2)) - 2);
  const char* const blanks = " \t";
  if (line.find_first_not_of(blanks) == line.npos) return Errno{ENOEXEC};
  line = line.substr(0, line.find_last_not_of(blanks) + 1);
  line.remove_prefix(line.find_first_not_of(blanks));
  const std::size_t name_end = line.find_first_of(blanks);
  std::vector<std::string> words{std::string(line.substr(0, name_end))};
  if (name_end != line.npos) words.emplace_back(line.substr(line.find_first_not_of(blanks, name_end)));
  return words;
}

bool is_program(const std::string& path) {
  return !path.empty() && Location::examine(place_of(path), path).kind == Location::kOther;
}

Result<ElfImage> open_interpreter(Thread& thread, const std::string& path) {
  // The dynamic loader is part of the program, like its libraries. Running it by name takes a grant of its
  // own.
  const Location location =
      TRY(resolve(thread, GuestFd::kWorkingDirectory, path, CORDON_OP_READ, Follow::kAlways));
  Fd file = TRY(open_program(thread, location, CORDON_OP_READ));
  Result<ElfFile> headers = read_elf(file.get());
  if (!headers) return Errno{ELIBBAD};
  return ElfImage{std::move(file), std::move(*headers)};
}

}  // namespace

Result<Executable> find_executable(Thread& thread, GuestFd folder, const std::string& path, Follow follow,
                                   Program invocation) {
  std::string next = path;
  std::vector<std::string> real_paths;
  for (int depth = 0; depth < kMaxScriptDepth; ++depth) {
    const Location location = TRY(resolve(thread, folder, next, CORDON_OP_EXEC, follow));
    if (thread.pending_child() && is_harmless_probe(location, invocation.argv)) return Errno{ENOENT};
    Fd file = TRY(open_program(thread, location, CORDON_OP_EXEC));
    real_paths.push_back(location.real);
    std::vector<std::string> words = TRY(read_script_line(file));
    if (words.empty()) {
      ElfFile headers = TRY(read_elf(file.get()));
      std::optional<ElfImage> interpreter;
      if (!headers.interpreter.empty()) interpreter = TRY(open_interpreter(thread, headers.interpreter));
      return Executable{path,
                        location.guest,
                        {std::move(file), std::move(headers)},
                        std::move(interpreter),
                        std::move(invocation),
                        std::move(real_paths)};
    }
    if (std::string wrapped = program_wrapped_by(location.guest); is_program(wrapped)) {
      next = std::move(wrapped);
    } else {
      invocation.argv[0] = folder == GuestFd::kWorkingDirectory ? next : location.guest;
      invocation.argv.insert(invocation.argv.begin(), words.begin(), words.end());
      next = words[0];
    }
    folder = GuestFd::kWorkingDirectory;
    follow = Follow::kAlways;
  }
  return Errno{ELOOP};
}

ProgramIdentity identity_of(const Executable& executable) {
  ProgramIdentity identity{.path = executable.path, .name = last_name(executable.requested)};
  for (const std::string& argument : executable.invocation.argv) (identity.command_line += argument) += '\0';
  for (const std::string& variable : executable.invocation.environment)
    (identity.environment += variable) += '\0';
  return identity;
}

void start_executable(Thread& thread, const Executable& executable) {
  Process& process = thread.process();
  process.mailboxes.stop();
  // The action's own record names its first program.
  if (cell.running) note_program_start(executable.real_paths, executable.invocation.argv);
  // Whoever waits for a descriptor to close must then find the new program in /proc.
  process.program = identity_of(executable);
  publish_program(process.program);
  process.state.descriptors.close_for_exec();
  for (int signal = 1; signal < kKickSignal; ++signal) {
    SignalAction& action = process.state.actions[signal];
    const bool had_handler = action.has_handler();
    action = {.handler = had_handler ? 0 : action.handler};
    if (had_handler) mirror_action(signal, action);
  }
  for (const int timer : std::exchange(process.timers, {})) host_call(SYS_timer_delete, timer).ignore_error();
  process.output.detach();
  process.line_reporter = 0;
  thread.signals().stack = {};
  thread.clear_id_at_exit({});

  const Result<CpuState> cpu = load_executable(process, executable);
  if (!cpu) die_of_signal(SIGSEGV);
  tell_untouched_signals(process.memory.zones().system_area, process.state.actions);
  if (!thread.has_vcpu()) thread.move_to(*process.acquire_vcpu());
  thread.vcpu().load(*cpu);
}

}  // namespace cordon::vmm
