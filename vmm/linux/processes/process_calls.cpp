// Starting, replacing, ending and waiting for threads and processes.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/exec.hpp"
#include "vmm/linux/processes/fork.hpp"
#include "vmm/linux/processes/posix_session.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr unsigned kThreadFlags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
constexpr unsigned kIdFlags = CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;

Outcome clone_thread(Thread& thread, unsigned flags, GuestAddress stack, GuestPtr<pid_t> parent_id,
                     GuestPtr<pid_t> child_id, std::uint64_t tls) {
  ThreadImage image{thread.vcpu().save(), {thread.signals().mask}};
  image.cpu.registers.set_result(0);
  if (stack) image.cpu.registers.set_stack(stack);
  if (flags & CLONE_SETTLS) image.cpu.set_thread_pointer(tls);
  if (flags & CLONE_CHILD_CLEARTID) image.id_to_clear = child_id;
  if ((flags & CLONE_SETTLS) && tls >= GuestMemory::kSize) return Errno{EPERM};
  std::vector<GuestPtr<pid_t>> id_places;
  if (flags & CLONE_PARENT_SETTID) id_places.push_back(parent_id);
  if (flags & CLONE_CHILD_SETTID) id_places.push_back(child_id);
  return thread.spawn(image, std::move(id_places));
}

Outcome sys_clone(Thread& thread, unsigned flags, GuestAddress stack, GuestPtr<pid_t> parent_id,
                  GuestPtr<pid_t> child_id, std::uint64_t tls) {
  if ((flags & ~(kIdFlags | CLONE_SETTLS | CLONE_SYSVSEM | CLONE_DETACHED)) == kThreadFlags) {
    return clone_thread(thread, flags, stack, parent_id, child_id, tls);
  }
  if (flags == (CLONE_VM | CLONE_VFORK | SIGCHLD)) return begin_vfork(thread, stack);
  if ((flags & ~kIdFlags) != SIGCHLD) {
    // Go tries for a pidfd, and Chromium for a user namespace. Both do without.
    return flags & (CLONE_PIDFD | CLONE_NEWUSER) ? Errno{EINVAL} : unsupported(EINVAL, "clone", flags);
  }

  const long child = TRY(fork_process(thread, ChildMemory::kCopy));
  // Linux too goes on if it cannot store an id.
  if (child != 0) {
    if (flags & CLONE_PARENT_SETTID) parent_id.write(child).ignore_error();
    return child;
  }
  if (flags & CLONE_CHILD_SETTID) child_id.write(thread.id()).ignore_error();
  thread.clear_id_at_exit(flags & CLONE_CHILD_CLEARTID ? child_id : GuestPtr<pid_t>());
  if (stack) thread.vcpu().registers().set_stack(stack);
  return 0;
}

Outcome sys_fork(Thread& thread) { return sys_clone(thread, SIGCHLD, 0, {}, {}, 0); }
Outcome sys_vfork(Thread& thread) { return begin_vfork(thread, 0); }

// `room` is what the arguments and the environment may still take together.
Result<std::vector<std::string>> read_strings(GuestPtr<GuestBytes> list, std::size_t& room) {
  constexpr std::size_t kLongestString = 32 * kPage;
  std::vector<std::string> strings;
  while (const GuestBytes next = list ? TRY((list + strings.size()).read()) : GuestBytes()) {
    strings.push_back(TRY(read_string(next, kLongestString, E2BIG)));
    const std::size_t size = sizeof next + strings.back().size() + 1;
    if (size > room) return Errno{E2BIG};
    room -= size;
  }
  return strings;
}

Outcome sys_execveat(Thread& thread, GuestFd folder, GuestBytes name, GuestPtr<GuestBytes> arguments,
                     GuestPtr<GuestBytes> environment, int flags) {
  if (flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)) return Errno{EINVAL};
  std::string path = TRY(read_string(name));
  if (path.empty() && (flags & AT_EMPTY_PATH)) {
    TRY(thread.file(folder));
    path = "/dev/fd/" + std::to_string(static_cast<int>(std::exchange(folder, GuestFd::kWorkingDirectory)));
  }
  std::size_t room = AddressSpace::kStackSize / 4;
  Program invocation;
  invocation.argv = TRY(read_strings(arguments, room));
  invocation.environment = TRY(read_strings(environment, room));
  if (invocation.argv.empty()) invocation.argv.emplace_back();
  const Executable executable = TRY(find_executable(
      thread, folder, path, follow_unless(flags & AT_SYMLINK_NOFOLLOW), std::move(invocation)));

  if (thread.pending_child()) {
    const ProgramIdentity identity = identity_of(executable);
    std::vector<int> files{executable.program.file.get()};
    if (executable.interpreter) files.push_back(executable.interpreter->file.get());
    if (TRY(fork_process(thread, ChildMemory::kNone, std::move(files), &identity)) != 0) return 0;
  } else {
    TRY(thread.process().end_others(thread));
  }
  start_executable(thread, executable);
  thread.keep_registers();
  return 0;
}

Outcome sys_execve(Thread& thread, GuestBytes path, GuestPtr<GuestBytes> arguments,
                   GuestPtr<GuestBytes> environment) {
  return sys_execveat(thread, GuestFd::kWorkingDirectory, path, arguments, environment, 0);
}

Outcome sys_exit_group(Thread& thread, int code) {
  if (thread.pending_child() && TRY(fork_process(thread, ChildMemory::kNone)) != 0) return 0;
  return thread.process().exit(thread, code);
}

Outcome sys_exit(Thread& thread, int code) {
  if (thread.pending_child()) return sys_exit_group(thread, code);
  if (thread.id() == ::getpid()) thread.process().exit_code = code;
  thread.finish();
  return 0;
}

Outcome sys_waitid(Thread& thread, int kind, int id, GuestPtr<siginfo_t> info, int options,
                   GuestPtr<rusage> usage) {
  if (kind == P_PIDFD && id < 0) return Errno{EINVAL};
  const FileRef process_file = kind == P_PIDFD ? TRY(thread.file(GuestFd{id})) : nullptr;
  return blocking_host_call(SYS_waitid, kind, process_file ? process_file->fd() : id, info.for_kernel(),
                            options, usage.for_kernel());
}

Outcome sys_pidfd_open(Thread& thread, pid_t pid, unsigned flags) {
  if (flags & ~O_NONBLOCK) return Errno{EINVAL};
  return thread.adopt(host_call(SYS_pidfd_open, pid, flags), true);
}

// Job control needs to know a process's real session and group, so where there are terminals the child of a
// vfork cannot put off changing them.
bool may_defer_group_change(Thread& thread) {
  return thread.pending_child() && !cell.usage->terminals.in_use;
}

Outcome sys_setsid(Thread& thread) {
  if (!may_defer_group_change(thread)) {
    if (thread.pending_child() && TRY(fork_process(thread, ChildMemory::kCopy)) != 0) return 0;
    return start_session();
  }
  if (thread.pending_child()->new_group) return Errno{EPERM};
  thread.pending_child()->new_session = true;
  return 0;
}

Outcome sys_setpgid(Thread& thread, pid_t pid, pid_t group) {
  if (may_defer_group_change(thread) && pid == 0 && group == 0 && !thread.pending_child()->new_session) {
    thread.pending_child()->new_group = true;
    return 0;
  }
  if (thread.pending_child() && TRY(fork_process(thread, ChildMemory::kCopy)) != 0) return 0;
  return set_process_group(pid, group);
}

Outcome sys_getsid(Thread&, pid_t pid) { return session_of(pid); }

Outcome sys_set_tid_address(Thread& thread, GuestPtr<pid_t> address) {
  thread.clear_id_at_exit(address);
  return thread.id();
}

Outcome name_task(GuestBytes name) {
  constexpr std::size_t kLongestName = 15;
  std::string text;
  while (text.size() < kLongestName) {
    const char letter = TRY((name + text.size()).read());
    if (!letter) break;
    text += letter;
  }
  this_task()->name.set(text);
  return 0;
}

Outcome sys_prctl(Thread&, int option, unsigned long argument) {
  if (!this_task()) return Errno{EINVAL};
  switch (option) {
    case PR_SET_NAME:
      return name_task({argument});
    case PR_GET_NAME: {
      std::array<char, 16> name{};
      this_task()->name.get().copy(name.data(), name.size() - 1);
      return GuestBytes{argument}.write(name.data(), name.size());
    }
    case PR_GET_PDEATHSIG:
    case PR_GET_CHILD_SUBREAPER:
      return host_call(SYS_prctl, option, GuestPtr<int>{argument}.for_kernel(), 0, 0, 0);
    case PR_SET_CHILD_SUBREAPER:
      cell.usage->teardowns.has_subreaper = true;
      [[fallthrough]];
    case PR_SET_PDEATHSIG:
    case PR_SET_TIMERSLACK:
    case PR_GET_TIMERSLACK:
      return host_call(SYS_prctl, option, argument, 0, 0, 0);
    case PR_GET_NO_NEW_PRIVS:
      return 1;
    case PR_SET_NO_NEW_PRIVS:
      return argument == 1 ? Outcome(0) : Errno{EINVAL};
    // No guest can be traced or dump core, so it is as if each had asked for that.
    case PR_GET_DUMPABLE:
      return 0;
    case PR_SET_DUMPABLE:
      return argument == 0 ? Outcome(0) : Errno{EINVAL};
    // Linux can be built without these, so programs expect to be refused.
    case PR_SET_VMA:
    case PR_SET_PTRACER:
    case PR_GET_SECCOMP:
    case PR_SET_SECCOMP:
    case PR_CAPBSET_READ:
    case PR_SET_THP_DISABLE:
    case PR_GET_THP_DISABLE:
      return Errno{EINVAL};
    default:
      return unsupported(EINVAL, "prctl", option);
  }
}

constexpr Syscall kProcessCalls[] = {
    EMULATED(clone, "The flags of a thread, a fork or a vfork. No namespaces"),
    DECLINED(clone3, ENOSYS),
    EMULATED(fork),
    EMULATED(vfork,
             "A child that does more than set up its descriptors, folder, signals and group gets a copy of "
             "memory"),
    EMULATED(execve, "x86-64 ELF and `#!` scripts. Set-user-id bits mean nothing"),
    EMULATED(execveat),
    CHECKED(exit),
    CHECKED(exit_group),
    FORWARDED(wait4, kValue, kStruct, kValue, kStruct),
    CHECKED(waitid),
    CHECKED(pidfd_open),
    FORWARDED(getpid),
    FORWARDED(getppid),
    FORWARDED(gettid),
    FORWARDED(getpgrp),
    FORWARDED(getpgid, kValue),
    EMULATED(getsid),
    CHECKED(setpgid),
    EMULATED(setsid, "Another process can still stop the new group with `SIGTSTP`"),
    EMULATED(set_tid_address),
    EMULATED(arch_prctl, "The FS and GS bases"),
    EMULATED(prctl,
             "Thread names, the parent-death signal, `no_new_privs`, timer slack and child subreapers"),
    DECLINED(set_robust_list, ENOSYS),
    DECLINED(rseq, ENOSYS),
};

}  // namespace

std::span<const Syscall> process_calls() { return kProcessCalls; }

}  // namespace cordon::vmm
