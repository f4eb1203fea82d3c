#include "vmm/linux/processes/startup.hpp"

#include <poll.h>

#include <ranges>

#include "base/error.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/standard_input.hpp"
#include "vmm/linux/processes/exec.hpp"
#include "vmm/linux/sessions/attribution.hpp"
#include "vmm/linux/terminals/console.hpp"

namespace cordon::vmm {
namespace {

const TemplateImage* cloned_from = nullptr;

void reopen(Thread& thread, const TemplateDescriptor& saved) {
  const std::string attempt_text = "open " + saved.path + " again for a preloaded module";
  const Location location = expect(
      resolve(thread, GuestFd::kWorkingDirectory, saved.path, CORDON_OP_READ, Follow::kAlways), attempt_text);
  expect(attempt(decide_file(CORDON_OP_READ, location),
                 [&]() -> Outcome {
                   // A tick would cancel an open that may block.
                   Fd file = TRY(location.open(O_RDONLY | O_NONBLOCK));
                   TRY(host_call(SYS_fcntl, file.get(), F_SETFL, 0));
                   TRY(host_call(SYS_lseek, file.get(), saved.position, SEEK_SET));
                   return thread.process().state.descriptors.put(
                       GuestFd{saved.number}, make_file(std::move(file), location.traits()),
                       saved.close_on_exec);
                 }),
         attempt_text);
}

Outcome start_in(Thread& thread, const std::string& path) {
  const Location folder =
      TRY(resolve(thread, GuestFd::kWorkingDirectory, path, CORDON_OP_STAT, Follow::kAlways));
  return attempt(unseen_by_hooks(decide_file(CORDON_OP_STAT, folder)), [&]() -> Outcome {
    TRY(folder.open(O_PATH | O_DIRECTORY));
    cell.start.working_directory = folder.guest;
    return 0;
  });
}

Result<Executable> search_path(Thread& thread, const Program& program) {
  const std::string& name = program.argv.at(0);
  const auto find = [&](const std::string& path) {
    return find_executable(thread, GuestFd::kWorkingDirectory, path, Follow::kAlways, program);
  };
  if (name.find('/') != name.npos) return find(name);
  for (const std::string_view variable : program.environment) {
    if (!variable.starts_with("PATH=")) continue;
    for (const auto folder : variable.substr(std::size("PATH")) | std::views::split(':')) {
      Result<Executable> found = find(join_path({folder.begin(), folder.end()}, name));
      if (found.error() != ENOENT) return found;
    }
  }
  return Errno{ENOENT};
}

// In /proc a clone runs the action's code, not the program that made its template.
void describe_clone(ProgramIdentity& program) {
  program.command_line.resize(program.command_line.find('\0') + 1);
  if (const auto* code = std::get_if<Code>(&cell.start.task)) {
    for (const std::string& argument : code->argv) (program.command_line += argument) += '\0';
    for (const std::string& variable : code->environment) (program.environment += variable) += '\0';
  }
  publish_program(program);
}

// Takes the page faults of starting and ending now, while no caller is waiting.
void rehearse_start(const std::vector<Root>& likely_roots) {
  Start likely{.roots = likely_roots, .task = Code{.source = std::string(kPage, ' ')}};
  Decoder::decode<Start>(Encoder::encode(likely).bytes);
  cell.usage->exit_reported = false;
}

[[noreturn]] void run_first_thread(const ThreadImage& image, const std::function<void(Thread&)>& prepare) {
  enter_first_process();
  publish_program(process.program);
  publish_mapped_bytes(process.memory.mapped_bytes());
  mirror_actions(process.state.actions);
  Thread::run_here(process, *process.acquire_vcpu(), image, prepare);
  // The host's main thread outlives the guest's, since /proc/self needs it.
  while (true) ::pause();
}

}  // namespace

void run_program(std::uint32_t action) {
  process.memory.reset();
  run_first_thread({CpuState::initial(0, 0)}, [action](Thread& thread) {
    begin_action(thread);
    if (action) belong_to(action);
    const auto* saving = std::get_if<TemplateProgram>(&cell.start.task);
    const Program& program = saving ? saving->program : std::get<Program>(cell.start.task);
    start_executable(thread, expect(search_path(thread, program), "run " + program.argv.at(0)));
    cell.running = true;
  });
}

void run_clone(const TemplateImage& image, Fd template_file, bool rehearse) {
  cloned_from = &image;
  clone_template(process, image, template_file);
  template_file.reset();
  pollfd start{cell.channel.get(), POLLIN, 0};
  // Preparing further would only hold up an action that is waiting already.
  const timespec no_wait{};
  rehearse = rehearse && ::ppoll(&start, 1, &no_wait, nullptr) == 0;
  if (rehearse) cell.landlock.prepare(cell.private_root.get(), image.roots);
  run_first_thread(image.threads.at(0), [&](Thread& thread) {
    thread.vcpu().registers().set_result(rehearse);
    // libc keeps each thread's id where the kernel clears it at exit.
    image.threads[0].id_to_clear.write(thread.id()).ignore_error();
    for (const ThreadImage& other : image.threads | std::views::drop(1)) {
      expect(thread.spawn(other, {other.id_to_clear}), "start a thread of a preloaded module");
    }
  });
}

void begin_action(Thread& thread) {
  if (cloned_from) rehearse_start(cloned_from->roots);
  cell.send(Ready{});
  cell.await_start();
  if (Fd input = take_standard_input(cell.start)) {
    expect(thread.state().descriptors.put(GuestFd{STDIN_FILENO}, make_file(std::move(input)), false),
           "give the action its standard input");
  }
  if (!cell.start.kernel_enforces) {
    cell.landlock.bind_thread();
    expect(thread.process().order_others(thread, [](Thread&) { cell.landlock.bind_thread(); }),
           "confine every thread");
    bound_relay(cell.start.roots);
  }
  if (!await_message<Release>(cell.channel.get())) ::_exit(0);
  cell.started = true;
  if (cell.start.terminal.rows) attach_console(thread, cell.start.terminal);
  if (!cell.start.cwd.empty()) expect(start_in(thread, cell.start.cwd), "start in " + cell.start.cwd);
  if (!cloned_from) return;
  describe_clone(thread.process().program);
  for (const TemplateDescriptor& saved : cloned_from->descriptors) reopen(thread, saved);
  cell.running = true;
}

}  // namespace cordon::vmm
