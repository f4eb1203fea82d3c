#include "vmm/x86/signal_frame.hpp"

#include <ucontext.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/thread.hpp"
#include "vmm/x86/processor.hpp"

namespace cordon::vmm {
namespace {

struct SignalContext {
  std::uint64_t flags;
  std::uint64_t link;
  AlternateStack stack;
  std::uint64_t registers[NGREG];
  GuestPtr<VectorState> vectors;
  std::uint64_t reserved[8];
  SignalSet mask;
};
static_assert(offsetof(SignalContext, mask) == offsetof(ucontext_t, uc_sigmask));

struct SignalFrame {
  GuestAddress return_address;
  SignalContext context;
  siginfo_t info;
};

// In the order of REG_R8 to REG_EFL.
constexpr __u64 kvm_regs::*kSavedRegisters[] = {
    &kvm_regs::r8,  &kvm_regs::r9,  &kvm_regs::r10, &kvm_regs::r11, &kvm_regs::r12, &kvm_regs::r13,
    &kvm_regs::r14, &kvm_regs::r15, &kvm_regs::rdi, &kvm_regs::rsi, &kvm_regs::rbp, &kvm_regs::rbx,
    &kvm_regs::rdx, &kvm_regs::rax, &kvm_regs::rcx, &kvm_regs::rsp, &kvm_regs::rip, &kvm_regs::rflags};

// The x87, SSE, AVX and AVX-512 state ends here. Leaving out the rest keeps a frame within a small alternate
// stack.
constexpr std::size_t kVectorBytes = 2688;

}  // namespace

bool push_signal_frame(Thread& thread, const siginfo_t& info, const SignalAction& action,
                       const VcpuExit& cause) {
  kvm_regs& registers = thread.vcpu().registers();
  const AlternateStack& alternate = thread.signals.stack;
  const bool switches = (action.flags & SA_ONSTACK) && alternate.flags_at(registers.rsp) == 0;
  const GuestAddress top = switches ? alternate.start + alternate.size : registers.rsp - x86::kRedZone;
  const GuestPtr<VectorState> vectors{round_down(top - kVectorBytes, 64)};
  // A handler starts with the stack as a call would leave it.
  const GuestPtr<SignalFrame> place{round_down(vectors.address - sizeof(SignalFrame), 16) -
                                    sizeof(GuestAddress)};
  if ((switches || alternate.contains(registers.rsp)) && !alternate.contains(place.address)) return false;

  SignalFrame frame{.return_address = action.restorer, .info = info};
  SignalContext& context = frame.context;
  context.stack = {alternate.start, alternate.flags_at(registers.rsp), alternate.size};
  for (std::size_t i = 0; i < std::size(kSavedRegisters); ++i)
    context.registers[i] = registers.*kSavedRegisters[i];
  context.registers[REG_CSGSFS] = x86::kUserCode | std::uint64_t{x86::kUserData} << 48;
  context.registers[REG_ERR] = cause.error_code;
  context.registers[REG_TRAPNO] = cause.vector;
  context.registers[REG_CR2] = cause.address;
  context.vectors = vectors;
  context.mask = std::exchange(thread.mask_to_restore, {}).value_or(thread.signals.mask);
  const VectorState vector_state = thread.vcpu().save_vectors();
  if (!GuestMemory::write(vectors.address, vector_state.data(), kVectorBytes) || !place.write(frame))
    return false;

  registers.rip = action.handler;
  registers.rsp = place.address;
  registers.rdi = info.si_signo;
  registers.rsi = place.address + offsetof(SignalFrame, info);
  registers.rdx = place.address + offsetof(SignalFrame, context);
  registers.rax = 0;
  registers.rflags &= ~(x86::kDirectionFlag | x86::kTrapFlag);
  return true;
}

bool pop_signal_frame(Thread& thread) {
  kvm_regs& registers = thread.vcpu().registers();
  Result<SignalContext> context = GuestPtr<SignalContext>{registers.rsp}.read();
  if (!context) return false;
  for (std::size_t i = 0; i < std::size(kSavedRegisters); ++i)
    registers.*kSavedRegisters[i] = context->registers[i];
  thread.signals.mask = context->mask & ~(signal_bit(SIGKILL) | signal_bit(SIGSTOP));
  if (!context->vectors) return true;
  VectorState vectors{};
  return GuestMemory::read(context->vectors.address, vectors.data(), kVectorBytes) &&
         thread.vcpu().load_vectors(vectors);
}

}  // namespace cordon::vmm
