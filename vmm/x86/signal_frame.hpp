// Linux's x86-64 signal frame, which handlers, unwinders and runtimes all read.
#pragma once

#include "vmm/linux/processes/signals.hpp"

namespace cordon::vmm {

// The signal that Linux sends for a fault. `is_mapped` is about its address.
siginfo_t describe_fault(const VcpuExit& exit, const Registers& registers, bool is_mapped);

// Saves the thread on its stack and points it at the handler. False if the stack cannot take the frame.
bool push_signal_frame(Vcpu& vcpu, ThreadSignals& signals, const siginfo_t& info, const SignalAction& action,
                       const VcpuExit& cause);

// Puts the thread back as the frame at its stack pointer says. False if the frame is bad.
bool pop_signal_frame(Vcpu& vcpu, ThreadSignals& signals);

}  // namespace cordon::vmm
