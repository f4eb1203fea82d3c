#include "vmm/x86/signal_frame.hpp"

#include <ucontext.h>

#include "vmm/linux/guest_types.hpp"
#include "vmm/x86/processor.hpp"

namespace cordon::vmm {
namespace {

// The kernel's struct ucontext.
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

// What a handler finds at its stack pointer.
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

siginfo_t describe_fault(const VcpuExit& exit, const Registers& registers, bool is_mapped) {
  const GuestAddress instruction = registers.rip;
  const auto fault = [](int signal, int code, GuestAddress address) {
    siginfo_t info{.si_signo = signal, .si_code = code};
    info.si_addr = reinterpret_cast<void*>(address);
    return info;
  };
  if (exit.kind == VcpuExit::kUnbackedAccess) return fault(SIGBUS, BUS_ADRERR, exit.address);
  switch (exit.kind == VcpuExit::kBadAccess ? x86::kPageFault : exit.vector) {
    case x86::kDivideError:
      return fault(SIGFPE, FPE_INTDIV, instruction);
    case x86::kFloatingPoint:
    case x86::kSimdError:
      return fault(SIGFPE, FPE_FLTINV, instruction);
    case x86::kDebug:
      return fault(SIGTRAP, TRAP_TRACE, instruction);
    case x86::kBreakpoint:
      return fault(SIGTRAP, SI_KERNEL, 0);
    case x86::kInvalidOpcode:
      return fault(SIGILL, ILL_ILLOPN, instruction);
    case x86::kStackFault:
    case x86::kAlignmentCheck:
      return fault(SIGBUS, SI_KERNEL, 0);
    case x86::kPageFault:
      return fault(SIGSEGV, is_mapped ? SEGV_ACCERR : SEGV_MAPERR, exit.address);
    default:
      return fault(SIGSEGV, SI_KERNEL, 0);
  }
}

bool push_signal_frame(Vcpu& vcpu, ThreadSignals& signals, const siginfo_t& info, const SignalAction& action,
                       const VcpuExit& cause) {
  kvm_regs& registers = vcpu.registers();
  const AlternateStack& alternate = signals.stack;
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
  context.mask = std::exchange(signals.mask_to_restore, {}).value_or(signals.mask);
  const VectorState vector_state = vcpu.save_vectors();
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

bool pop_signal_frame(Vcpu& vcpu, ThreadSignals& signals) {
  kvm_regs& registers = vcpu.registers();
  Result<SignalContext> context = GuestPtr<SignalContext>{registers.rsp}.read();
  if (!context) return false;
  for (std::size_t i = 0; i < std::size(kSavedRegisters); ++i)
    registers.*kSavedRegisters[i] = context->registers[i];
  signals.mask = context->mask & ~(signal_bit(SIGKILL) | signal_bit(SIGSTOP));
  if (!context->vectors) return true;
  VectorState vectors{};
  return GuestMemory::read(context->vectors.address, vectors.data(), kVectorBytes) &&
         vcpu.load_vectors(vectors);
}

}  // namespace cordon::vmm
