#pragma once

#include <csignal>
#include <cstdlib>

#include "vmm/kvm/unsafe_memory.hpp"

// Sets the window up as a cell does: a copy that faults fails, and any other fault is a finding.
inline void prepare_guest_window() {
  using cordon::vmm::GuestMemory;
  GuestMemory::reserve();
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    if (!GuestMemory::recover(*static_cast<ucontext_t*>(context))) std::abort();
  };
  ::sigaction(SIGSEGV, &action, nullptr);
  ::sigaction(SIGBUS, &action, nullptr);
}
