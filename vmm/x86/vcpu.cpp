#include "vmm/x86/vcpu.hpp"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cstddef>
#include <ctime>

#include "base/embedded.hpp"
#include "base/error.hpp"
#include "vmm/guest/abi.h"
#include "vmm/x86/processor.hpp"
#include "vmm/x86/trampoline.hpp"

namespace cordon::vmm {
namespace {

struct [[gnu::packed]] TaskState {
  std::uint32_t unused0;
  std::uint64_t ring_stacks[3];
  std::uint64_t unused1;
  std::uint64_t interrupt_stacks[7];
  std::uint16_t unused2[5];
  std::uint16_t port_bitmap_offset;
  std::uint8_t refused_ports[8];
};

CORDON_EMBEDDED(stub)

// What the processor pushes for an exception.
struct ExceptionFrame {
  std::uint64_t error_code, rip, cs, rflags, rsp, ss;
};

// Each vCPU's share of the system area: its TaskState, and above that its exception stack.
constexpr std::uint64_t kBlockSize = 256;
static_assert(CORDON_VCPU_BLOCKS + Vm::kMaxVcpus * kBlockSize <= CORDON_MAILBOXES);
static_assert(CORDON_MAILBOXES + CORDON_MAILBOX_COUNT * CORDON_MAILBOX_SIZE <= CORDON_UNTOUCHED_SIGNALS);

constexpr kvm_segment kUserCodeSegment{
    .limit = ~0U, .selector = x86::kUserCode, .type = 11, .present = 1, .dpl = 3, .s = 1, .l = 1, .g = 1};
constexpr kvm_segment kUserDataSegment{
    .limit = ~0U, .selector = x86::kUserData, .type = 3, .present = 1, .dpl = 3, .db = 1, .s = 1, .g = 1};

void set_syscall_entry(int vcpu, GuestAddress entry) {
  const struct {
    std::uint64_t count;
    kvm_msr_entry entries[3];
  } msrs{3,
         {{x86::kMsrStar, 0, std::uint64_t{x86::kSysretBase} << 48 | std::uint64_t{x86::kKernelCode} << 32},
          {x86::kMsrLstar, 0, entry},
          {x86::kMsrSyscallMask, 0, x86::kTrapFlag}}};
  if (::ioctl(vcpu, KVM_SET_MSRS, &msrs) != 3) throw_errno("set a vCPU's system-call entry");
}

std::uint32_t share_host_counter(int vcpu) {
  const std::uint64_t offset = 0;
  const kvm_device_attr attribute{0, KVM_VCPU_TSC_CTRL, KVM_VCPU_TSC_OFFSET,
                                  reinterpret_cast<std::uintptr_t>(&offset)};
  if (::ioctl(vcpu, KVM_SET_DEVICE_ATTR, &attribute) < 0) return 0;
  return std::max(0, ::ioctl(vcpu, KVM_GET_TSC_KHZ, 0));
}

// Returns the errno of KVM_RUN. From Linux 6.12, a VM's first run starts a thread of KVM's, which counts
// against the host's limits on tasks. Another task may be about to end, so that is worth a short wait.
int run_vcpu(int vcpu) {
  constexpr timespec kPause{0, 10'000'000};
  for (int pauses_left = 100; ::ioctl(vcpu, KVM_RUN, 0) < 0; --pauses_left) {
    if (errno != EAGAIN) return errno;
    if (pauses_left == 0)
      throw_errno("start a VM", "the host is at a limit on tasks: raise ulimit -u, TasksMax or pids.max");
    ::nanosleep(&kPause, nullptr);
  }
  return 0;
}

bool has_exception_queued(int vcpu) {
  kvm_vcpu_events events{};
  check(::ioctl(vcpu, KVM_GET_VCPU_EVENTS, &events), "read a vCPU's events");
  return events.exception.injected || events.exception.pending;
}

}  // namespace

CpuState CpuState::initial(GuestAddress entry, GuestAddress stack) {
  CpuState state{.registers = {{.rsp = stack, .rip = entry}}};
  constexpr std::uint16_t kX87Control = 0x37f;
  constexpr std::uint32_t kSseControl = 0x1f80;
  constexpr std::size_t kSseControlOffset = 24, kPresentPartsOffset = 512;
  std::memcpy(state.vectors.data(), &kX87Control, sizeof kX87Control);
  std::memcpy(&state.vectors[kSseControlOffset], &kSseControl, sizeof kSseControl);
  state.vectors[kPresentPartsOffset] = 3;  // x87 and SSE
  return state;
}

Vcpu::Vcpu(const Vm& vm, unsigned index)
    : stub_(vm.system_area() + CORDON_STUB),
      block_(vm.system_area() + CORDON_VCPU_BLOCKS + index * kBlockSize) {
  const Kvm& kvm = vm.kvm();
  fd_ = Fd(check(::ioctl(vm.fd(), KVM_CREATE_VCPU, index), "create a vCPU"));
  void* shared = ::mmap(nullptr, kvm.run_size(), PROT_READ | PROT_WRITE, MAP_SHARED, fd_.get(), 0);
  if (shared == MAP_FAILED) throw_errno("map a vCPU's shared page");
  ::madvise(shared, kvm.run_size(), MADV_DONTFORK);
  shared_ = static_cast<kvm_run*>(shared);
  shared_->kvm_valid_regs = KVM_SYNC_X86_REGS;
  check(::ioctl(fd_.get(), KVM_SET_CPUID2, kvm.cpuid()), "set a vCPU's features");

  kvm_sregs special = special_registers();
  const GuestAddress tables = vm.system_area() + CORDON_DESCRIPTOR_TABLES;
  special.gdt = {tables + x86::kGdt, x86::kUserCode | 7};
  special.idt = {tables + x86::kIdt, CORDON_VECTOR_COUNT * 16 - 1};
  special.tr = {
      .base = block_, .limit = sizeof(TaskState) - 1, .selector = x86::kTaskState, .type = 11, .present = 1};
  special.ds = special.es = special.fs = special.gs = kUserDataSegment;
  special.cr0 = x86::kCr0;
  special.cr3 = Vm::kPageTableRoot;
  special.cr4 = x86::kCr4;
  special.efer = x86::kEfer;
  enter_ring3(special);

  const kvm_xcrs control{.nr_xcrs = 1, .xcrs = {{.xcr = 0, .value = kvm.xcr0()}}};
  check(::ioctl(fd_.get(), KVM_SET_XCRS, &control), "enable a vCPU's vector registers");
  set_syscall_entry(fd_.get(), stub_ + CORDON_STUB_SYSCALL);
  if (kvm.steady_counter()) counter_khz_ = share_host_counter(fd_.get());
}

void Vcpu::fill_system_area(GuestAddress system_area) {
  constexpr std::uint64_t kFlatCode = 0x00af9b000000ffff, kFlatData = 0x00cf93000000ffff, kRing3 = 3ULL << 45;
  const std::uint64_t gdt[] = {0, 0, kFlatCode, kFlatData, 0, kFlatData | kRing3, kFlatCode | kRing3};

  // Each gate switches to the first interrupt stack, so an exception never writes to the program's own.
  constexpr std::uint64_t kInterruptGate = 0x8e01ULL << 32;
  std::array<std::uint64_t[2], CORDON_VECTOR_COUNT> idt{};
  for (unsigned vector = 0; vector < idt.size(); ++vector) {
    const GuestAddress entry =
        system_area + CORDON_STUB + CORDON_STUB_VECTORS + vector * CORDON_STUB_VECTOR_SIZE;
    idt[vector][0] = (entry & 0xffff) | x86::kKernelCode << 16 | kInterruptGate | (entry >> 16) << 48 |
                     (vector == x86::kBreakpoint ? kRing3 : 0);
    idt[vector][1] = entry >> 32;
  }

  const GuestAddress tables = system_area + CORDON_DESCRIPTOR_TABLES;
  GuestMemory::write(system_area + CORDON_STUB, stub().data(), stub().size());
  GuestMemory::write(tables + x86::kGdt, gdt, sizeof gdt);
  GuestMemory::write(tables + x86::kIdt, idt.data(), sizeof idt);
}

VcpuExit Vcpu::run() {
  const int error = enter_guest();
  if (error == EINTR) return leave_stub_after_interruption();
  if (error == EFAULT && is_making_call(registers_.rip)) return leave_stub_after_bad_pointer();
  if (error == EFAULT) return leave_trampoline({VcpuExit::kBadAccess});
  if (error || shared_->exit_reason != KVM_EXIT_IO || registers_.rip - stub_ >= kPage)
    return {VcpuExit::kBroken};
  const unsigned port = shared_->io.port;
  if (port < CORDON_VECTOR_COUNT) return leave_stub_after_exception(port);
  if (port == CORDON_RETURNED_PORT) return leave_stub_after_return();
  VcpuExit exit = leave_stub_after_syscall();
  if (port - CORDON_MAILBOX_PORT < CORDON_MAILBOX_COUNT) exit.mailbox = port - CORDON_MAILBOX_PORT;
  return exit;
}

void Vcpu::move_to_this_thread() {
  set_interrupt(true);
  ::ioctl(fd_.get(), KVM_RUN, 0);
}

// Returns the errno of KVM_RUN.
int Vcpu::enter_guest() {
  kvm_regs& live = shared_->s.regs.regs;
  live = registers_;
  live.rflags = (live.rflags & x86::kUserFlags) | x86::kFixedFlags;
  if (live.rip == displaced_.original) live.rip = displaced_.copy;
  displaced_ = {};
  // With the trap flag, `sysret` traps before the program has taken a step.
  if (in_ring0_ && live.rip == live.rcx && live.rflags == live.r11 && !(live.rflags & x86::kTrapFlag)) {
    live.rip = stub_ + CORDON_STUB_SYSRET;
    live.rflags = x86::kFixedFlags;
    in_ring0_ = false;
  } else if (in_ring0_) {
    enter_ring3(special_registers());
  }

  std::optional<GuestAddress> way_back;
  shared_->kvm_dirty_regs = KVM_SYNC_X86_REGS;
  while (true) {
    const int error = run_vcpu(fd_.get());
    if (error == EINTR && !is_making_call(live.rip) && has_exception_queued(fd_.get())) {
      // It would strike wherever the program is sent next, a signal handler say. Taking it exits at once.
      set_interrupt(false);
      continue;
    }
    if (error != EINTR || !is_making_call(live.rip)) {
      registers_ = {live};
      if (way_back) registers_.rcx = *way_back;
      return error;
    }
    // No program may see the stub's work half done, so the stub goes on, and then returns to an exit.
    if (!way_back) way_back = std::exchange(live.rcx, stub_ + CORDON_STUB_RETURNED);
    shared_->kvm_dirty_regs = KVM_SYNC_X86_REGS;
    set_interrupt(false);
  }
}

VcpuExit Vcpu::leave_stub_after_syscall() {
  if (!(registers_.r11 & CORDON_JUMPED_FLAG)) {
    // `syscall` enters ring 0 with hardware virtualisation, and stays in ring 3 under PVM.
    static const bool enters_ring0 = special_registers().cs.dpl == 0;
    in_ring0_ = enters_ring0;
  }
  return stand_after_syscall();
}

VcpuExit Vcpu::stand_after_syscall() {
  const bool redirected = registers_.r11 & CORDON_JUMPED_FLAG;
  if (redirected)
    registers_.r11 = (registers_.r11 & ~CORDON_JUMPED_FLAG) | (registers_.rflags & CORDON_UNTOUCHED_FLAGS);
  registers_.rip = registers_.rcx;
  registers_.rflags = registers_.r11;
  const VcpuExit exit{.kind = VcpuExit::kSyscall, .redirected = redirected};
  return redirected ? leave_trampoline(exit) : exit;
}

bool Vcpu::is_making_call(GuestAddress instruction) const {
  return instruction >= stub_ + CORDON_STUB_JUMP && instruction < stub_ + kPage;
}

VcpuExit Vcpu::leave_stub_after_bad_pointer() {
  enter_ring3(special_registers());
  return stand_after_syscall();
}

VcpuExit Vcpu::leave_stub_after_return() {
  registers_.rip = registers_.rcx;
  return leave_trampoline({VcpuExit::kInterrupted});
}

// Shows the program where it would stand had its code not been changed.
VcpuExit Vcpu::leave_trampoline(VcpuExit exit) {
  const GuestAddress instruction = registers_.rip;
  if (exit.kind == VcpuExit::kException && exit.vector == x86::kInvalidOpcode) {
    if (const auto trampoline = x86::Trampoline::displacing(instruction)) {
      displaced_ = {instruction, trampoline->copy_of(instruction)};
      return {VcpuExit::kInterrupted};
    }
  }
  const std::optional<x86::Trampoline> trampoline = x86::Trampoline::holding(instruction);
  if (!trampoline) return exit;
  registers_.rip = trampoline->original_of(instruction);
  if (trampoline->precedes_call(instruction)) {
    if (!exit.is_single_step()) return exit;
    // A program that is stepping would never get past the jump.
    registers_.rcx = registers_.rip += x86::kSyscallLength;
    registers_.r11 = registers_.rflags;
    exit = {.kind = VcpuExit::kSyscall, .redirected = true};
  }
  if (trampoline->is_way_back(instruction)) registers_.rcx = registers_.rip;
  displaced_ = {registers_.rip, trampoline->copy_of(registers_.rip)};
  return exit;
}

VcpuExit Vcpu::leave_stub_after_exception(unsigned vector) {
  ExceptionFrame frame{};
  if (!GuestMemory::read(block_ + kBlockSize - sizeof frame, &frame, sizeof frame))
    return {VcpuExit::kBroken};
  const bool has_error_code = registers_.rsp == block_ + kBlockSize - sizeof frame;
  registers_.rip = frame.rip;
  registers_.rsp = frame.rsp;
  registers_.rflags = frame.rflags;
  if (is_making_call(frame.rip)) return leave_stub_after_bad_pointer();
  const kvm_sregs special = special_registers();
  enter_ring3(special);
  return leave_trampoline({VcpuExit::kException, vector, has_error_code ? frame.error_code : 0, special.cr2});
}

VcpuExit Vcpu::leave_stub_after_interruption() {
  const std::uint64_t offset = registers_.rip - stub_;
  if (offset == CORDON_STUB_LEAVE) return leave_stub_after_syscall();
  if (offset == CORDON_STUB_RETURNED) return leave_stub_after_return();
  if (offset == CORDON_STUB_SYSRET) leave_stub_after_syscall();
  const std::uint64_t vector = (offset - CORDON_STUB_VECTORS) / CORDON_STUB_VECTOR_SIZE;
  if (vector < CORDON_VECTOR_COUNT) return leave_stub_after_exception(vector);
  return leave_trampoline({VcpuExit::kInterrupted});
}

kvm_sregs Vcpu::special_registers() const {
  kvm_sregs special{};
  check(::ioctl(fd_.get(), KVM_GET_SREGS, &special), "read a vCPU's state");
  return special;
}

void Vcpu::enter_ring3(kvm_sregs special) {
  special.cs = kUserCodeSegment;
  special.ss = kUserDataSegment;
  check(::ioctl(fd_.get(), KVM_SET_SREGS, &special), "set a vCPU's state");
  in_ring0_ = false;
}

void Vcpu::use_page_tables(std::uint64_t root) {
  kvm_sregs special = special_registers();
  special.cr3 = root;
  enter_ring3(special);
}

CpuState Vcpu::save() const {
  const kvm_sregs special = special_registers();
  return {registers_, special.fs.base, special.gs.base, save_vectors()};
}

void Vcpu::load(const CpuState& state) {
  // A new program has a new system area, so this is written each time.
  const TaskState task{.interrupt_stacks = {block_ + kBlockSize},
                       .port_bitmap_offset = offsetof(TaskState, refused_ports)};
  GuestMemory::write(block_, &task, sizeof task);

  registers_ = state.registers;
  displaced_ = {};
  kvm_sregs special = special_registers();
  special.fs.base = state.fs_base;
  special.gs.base = state.gs_base;
  enter_ring3(special);
  if (!load_vectors(state.vectors)) throw_errno("set a vCPU's vector registers");
}

VectorState Vcpu::save_vectors() const {
  VectorState state;
  check(::ioctl(fd_.get(), KVM_GET_XSAVE, state.data()), "read a vCPU's vector registers");
  return state;
}

bool Vcpu::load_vectors(const VectorState& state) {
  return ::ioctl(fd_.get(), KVM_SET_XSAVE, state.data()) == 0;
}

}  // namespace cordon::vmm
