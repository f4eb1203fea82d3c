// execve, in the two halves that Linux has: all that can fail, and then the point of no return.
#pragma once

#include "vmm/channel/messages.hpp"
#include "vmm/linux/files/resolver.hpp"
#include "vmm/linux/processes/elf.hpp"

namespace cordon::vmm {

// An open ELF file, with headers that have been checked.
struct ElfImage {
  Fd file;
  ElfFile headers;
};

// All that an execve needs past its point of no return.
struct Executable {
  std::string requested;  // the path as the caller gave it
  std::string path;       // of the ELF program, past any #! lines
  ElfImage program;
  std::optional<ElfImage> interpreter;
  Program invocation;
  std::vector<std::string> real_paths;  // of any scripts, and last the program
};

// Asks the policy, opens the files and follows #! lines.
Result<Executable> find_executable(Thread& thread, GuestFd folder, const std::string& path, Follow follow,
                                   Program invocation);

struct ProgramIdentity;
ProgramIdentity identity_of(const Executable& executable);

// Replaces the guest's memory with the program's, and returns the state to start it in.
Result<CpuState> load_executable(Process& process, const Executable& executable);

// Makes the calling thread, which is the only one left, run the program. A failure kills the process.
void start_executable(Thread& thread, const Executable& executable);

}  // namespace cordon::vmm
