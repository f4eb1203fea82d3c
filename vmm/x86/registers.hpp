// All that the rest of the cell needs of a register, by its purpose. Only this folder names one.
#pragma once

#include <linux/kvm.h>
#include <ucontext.h>

#include <array>

#include "vmm/kvm/unsafe_memory.hpp"
#include "vmm/x86/processor.hpp"

namespace cordon::vmm {

// A guest thread's general registers.
struct Registers : kvm_regs {
  std::uint64_t syscall_number() const { return rax; }
  std::array<unsigned long, 6> syscall_arguments() const { return {rdi, rsi, rdx, r10, r8, r9}; }
  void set_result(long result) { rax = result; }
  void restart_syscall() { rip -= x86::kSyscallLength; }
  GuestAddress instruction() const { return rip; }
  GuestAddress stack() const { return rsp; }
  void set_stack(GuestAddress top) { rsp = top; }
};

// For a host signal handler: if the thread stands in [begin, end), it resumes at `target` instead.
inline bool divert(ucontext_t& context, const char* begin, const char* end, const char* target) {
  greg_t& instruction = context.uc_mcontext.gregs[REG_RIP];
  if (instruction < reinterpret_cast<greg_t>(begin) || instruction >= reinterpret_cast<greg_t>(end))
    return false;
  instruction = reinterpret_cast<greg_t>(target);
  return true;
}

}  // namespace cordon::vmm
