// The host kernel queues, blocks, ignores and kills; the cell keeps its dispositions and masks in step with
// the guest's, and turns each signal that it catches into a frame on the guest's stack.
#pragma once

#include <signal.h>

#include <array>
#include <cstdint>
#include <optional>

#include "vmm/linux/result.hpp"
#include "vmm/x86/vcpu.hpp"

namespace cordon::vmm {

class Thread;

using SignalSet = std::uint64_t;
constexpr SignalSet signal_bit(int signal) { return 1ULL << (signal - 1); }

// Makes a thread leave the guest, or a blocking call. It is the cell's own: the guest can neither catch nor
// block it.
inline constexpr int kKickSignal = 64;
void kick(pid_t thread);

// The kernel's struct sigaction.
struct SignalAction {
  bool has_handler() const { return handler > reinterpret_cast<std::uintptr_t>(SIG_IGN); }

  std::uint64_t handler = 0;
  std::uint64_t flags = 0;
  std::uint64_t restorer = 0;
  SignalSet mask = 0;
};

using SignalActions = std::array<SignalAction, kKickSignal + 1>;

// The kernel's stack_t.
struct AlternateStack {
  bool contains(GuestAddress address) const { return address > start && address - start <= size; }
  int flags_at(GuestAddress address) const {
    return size == 0 ? SS_DISABLE : contains(address) ? SS_ONSTACK : 0;
  }

  GuestAddress start = 0;
  std::int32_t flags = 0;
  std::uint64_t size = 0;
};

// What a guest thread has asked for.
struct ThreadSignals {
  SignalSet mask = 0;
  AlternateStack stack;
  std::optional<SignalSet> mask_to_restore;  // after a call has waited under a mask of its own
};

// Makes the host treat a signal, or all of them, as the guest has asked.
void mirror_action(int signal, const SignalAction& action);
void mirror_actions(const SignalActions& actions);
// What the host blocks for a guest's mask.
SignalSet host_mask(SignalSet mask);
void block_host_signals(SignalSet mask = host_mask(~SignalSet{0}));
// Does nothing while a caught signal waits: delivering it mirrors the mask again.
void mirror_mask(Thread& thread);

// The stub answers for a signal whose action a program has neither inherited nor set.
void tell_untouched_signals(GuestAddress system_area, const SignalActions& actions);
void touch_signal(GuestAddress system_area, int signal);

void deliver_signal(Thread& thread, const siginfo_t& info);
// Delivers the signal for a fault of the guest's own, which ends the process unless a handler can take it.
void deliver_fault(Thread& thread, const VcpuExit& exit);
[[noreturn]] void die_of_signal(int signal);

}  // namespace cordon::vmm
