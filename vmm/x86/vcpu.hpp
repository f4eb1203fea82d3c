#pragma once

#include <array>
#include <optional>

#include "vmm/kvm/vm.hpp"
#include "vmm/x86/registers.hpp"

namespace cordon::vmm {

// The floating-point and vector registers, in the layout of the XSAVE instruction.
using VectorState = std::array<std::uint8_t, sizeof(kvm_xsave)>;

// All of a thread that is in the processor.
struct CpuState {
  // As a new program finds the processor.
  static CpuState initial(GuestAddress entry, GuestAddress stack);
  void set_thread_pointer(GuestAddress address) { fs_base = address; }

  Registers registers{};
  std::uint64_t fs_base = 0;
  std::uint64_t gs_base = 0;
  VectorState vectors{};
};

// Why a vCPU stopped running the program.
struct VcpuExit {
  bool is_page_fault() const { return kind == kException && vector == x86::kPageFault; }
  bool is_missing_page() const { return is_page_fault() && !(error_code & x86::kFaultOnPresent); }
  bool is_write() const { return error_code & x86::kFaultOnWrite; }
  bool is_single_step() const { return kind == kException && vector == x86::kDebug; }

  enum Kind {
    kSyscall,      // the registers stand just after the instruction
    kInterrupted,  // by a host signal
    kException,
    kBadAccess,       // to memory that the host has unmapped or protected
    kUnbackedAccess,  // to a mapping with nothing behind it, as past the end of a file
    kBroken,          // the guest has wrecked its own stub
  };
  Kind kind;
  unsigned vector = 0;
  std::uint64_t error_code = 0;
  GuestAddress address = 0;         // of a page fault or failed access
  std::optional<unsigned> mailbox;  // where the system call has been posted already
  bool redirected = false;          // the system call came by a trampoline
};

// A virtual processor that always shows the program's own ring-3 state: the stub and the
// trampolines are its private affair.
class Vcpu {
 public:
  Vcpu(const Vm& vm, unsigned index);
  ~Vcpu() = delete;

  // Writes the stub and the descriptor tables into a newly mapped system area.
  static void fill_system_area(GuestAddress system_area);

  VcpuExit run();
  // Has KVM do now what it would when the calling thread first ran this vCPU.
  void move_to_this_thread();

  // While set, run() returns at once. Safe in a signal handler.
  void set_interrupt(bool pending) { static_cast<volatile kvm_run*>(shared_)->immediate_exit = pending; }

  Registers& registers() { return registers_; }
  CpuState save() const;
  void load(const CpuState& state);
  VectorState save_vectors() const;
  // False if the processor would refuse the state.
  bool load_vectors(const VectorState& state);

  void use_page_tables(std::uint64_t root);

  // How fast the guest's time-stamp counter runs, or 0 if it does not agree with the host's.
  std::uint32_t counter_khz() const { return counter_khz_; }

 private:
  kvm_sregs special_registers() const;
  void enter_ring3(kvm_sregs special);
  int enter_guest();
  bool is_making_call(GuestAddress instruction) const;
  VcpuExit stand_after_syscall();
  VcpuExit leave_stub_after_bad_pointer();
  VcpuExit leave_stub_after_syscall();
  VcpuExit leave_stub_after_exception(unsigned vector);
  VcpuExit leave_stub_after_interruption();
  VcpuExit leave_stub_after_return();
  VcpuExit leave_trampoline(VcpuExit exit);

  const GuestAddress stub_;
  const GuestAddress block_;
  Fd fd_;
  kvm_run* shared_ = nullptr;
  Registers registers_{};
  bool in_ring0_ = false;
  // The instruction that the program stands at has been displaced, and runs at `copy`.
  struct {
    GuestAddress original = 0, copy = 0;
  } displaced_;
  std::uint32_t counter_khz_ = 0;
};

}  // namespace cordon::vmm
