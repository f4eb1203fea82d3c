#include "vmm/linux/syscall_table.hpp"

#include <fmt/format.h>
#include <seccomp.h>

#include "vmm/linux/processes/fork.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/terminals/terminal.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr std::size_t kLinuxNumbers = 512;
std::array<const Syscall*, kLinuxNumbers> linux_calls;

// What the pending child of a vfork can do with no process of its own. Any other call makes it one, by a full
// fork.
constexpr unsigned kCallsWithoutProcess[] = {
    SYS_read,        SYS_write,      SYS_open,    SYS_openat,       SYS_close,
    SYS_close_range, SYS_dup,        SYS_dup2,    SYS_dup3,         SYS_fcntl,
    SYS_ioctl,       SYS_chdir,      SYS_fchdir,  SYS_getdents64,   SYS_fstat,
    SYS_stat,        SYS_newfstatat, SYS_getuid,  SYS_getgid,       SYS_geteuid,
    SYS_getegid,     SYS_setsid,     SYS_setpgid, SYS_rt_sigaction, SYS_rt_sigprocmask,
    SYS_execve,      SYS_execveat,   SYS_exit,    SYS_exit_group,   SYS_setresuid,
    SYS_setresgid};

const Syscall* find_call(std::uint64_t number) {
  if (number < kLinuxNumbers) return linux_calls[number];
  const std::uint64_t index = number - CORDON_CALL_ATTACH;
  return index < hypercalls().size() ? &hypercalls()[index] : nullptr;
}

Errno missing_call(std::uint64_t number) {
  if (number >= kLinuxNumbers) return {ENOSYS};
  const std::unique_ptr<char, void (*)(void*)> name(
      seccomp_syscall_resolve_num_arch(SCMP_ARCH_X86_64, static_cast<int>(number)), std::free);
  return unsupported(ENOSYS, name ? name.get() : std::to_string(number));
}

}  // namespace

std::span<const SyscallSection> syscall_sections() {
  static constexpr SyscallSection kSections[] = {
      {"Descriptors", descriptor_calls},
      {"Reading and writing", transfer_calls},
      {"Names", name_calls},
      {"Metadata", metadata_calls},
      {"Watching files", watch_calls},
      {"Memory", memory_calls},
      {"Threads and processes", process_calls},
      {"Identity and limits", system_calls},
      {"Signals", signal_calls},
      {"Time", time_calls},
      {"Waiting", wait_calls},
      {"Sockets", socket_calls},
      {"Socket messages", message_calls},
  };
  return kSections;
}

SeccompProgram cell_filter() {
  std::vector<unsigned> forwarded;
  for (const SyscallSection& section : syscall_sections()) {
    for (const Syscall& call : section.rows()) {
      if (call.support == Support::kForwarded) forwarded.push_back(call.number);
    }
  }
  std::vector<unsigned> ioctls = terminal_ioctls();
  std::ranges::copy(forwarded_ioctls(), std::back_inserter(ioctls));
  return compile_seccomp(forwarded, ioctls);
}

void prepare_dispatch() {
  for (const SyscallSection& section : syscall_sections()) {
    for (const Syscall& call : section.rows()) linux_calls.at(call.number) = &call;
  }
}

Outcome dispatch(Thread& thread, std::uint64_t number, const Arguments& arguments) {
  const Syscall* call = find_call(number);
  if (!call) return missing_call(number);
  if (thread.pending_child() &&
      std::ranges::find(kCallsWithoutProcess, number) == std::end(kCallsWithoutProcess)) {
    if (TRY(fork_process(thread, ChildMemory::kCopy)) != 0) return 0;
  }
  return call->handler(thread, arguments);
}

Outcome forward_call(Thread& thread, long number, std::initializer_list<Argument> kinds,
                     const Arguments& arguments) {
  Arguments translated{};
  std::array<FileRef, std::tuple_size_v<Arguments>> held;
  for (std::size_t i = 0; const Argument kind : kinds) {
    if (kind == kValue) {
      translated[i] = arguments[i];
    } else if (kind == kDescriptor) {
      held[i] = TRY(thread.file(static_cast<GuestFd>(arguments[i])));
      translated[i] = held[i]->fd();
    } else {
      const GuestBytes pointer{arguments[i]};
      translated[i] =
          reinterpret_cast<std::uintptr_t>(pointer.for_kernel(kind == kBuffer ? arguments[i + 1] : 1));
    }
    ++i;
  }
  return make_host_call(number, translated, needs_attention);
}

std::string syscall_manual() {
  std::string page =
      "# System calls\n\n"
      "<!-- Made from the tables in vmm/linux: build/vmm/cordon-cell --manual > docs/syscalls.md -->\n\n"
      "A **forwarded** call is checked by the cell and then made on the host. An **emulated** one is "
      "answered by the\n"
      "cell. A **declined** one fails with an error that programs cope with. Any other call fails with "
      "`ENOSYS`, and\n"
      "the result names it.\n";
  for (const SyscallSection& section : syscall_sections()) {
    page += fmt::format("\n## {}\n\n| Call | Support | Limits |\n|---|---|---|\n", section.title);
    for (const Syscall& call : section.rows()) {
      constexpr const char* kWords[] = {"forwarded", "emulated", "declined"};
      page +=
          fmt::format("| `{}` | {} | {} |\n", call.name, kWords[static_cast<int>(call.support)], call.limits);
    }
  }
  return page;
}

}  // namespace cordon::vmm
