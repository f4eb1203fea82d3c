// System calls that the cell makes for the guest.
#pragma once

#include <sys/syscall.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "vmm/linux/result.hpp"

namespace cordon::vmm {

using Arguments = std::array<unsigned long, 6>;

// Set by signal handlers: this thread has something to do before it runs the guest or blocks.
inline thread_local std::atomic<bool> needs_attention = false;

Outcome make_host_call(long number, const Arguments& arguments, const std::atomic<bool>& cancel);

template <typename... Values>
Outcome host_call(long number, Values... values) {
  static const std::atomic<bool> never = false;
  return make_host_call(number, {(unsigned long)values...}, never);
}

// For a call that may block. It gives kRestart if a signal came first, however closely, or if the kernel
// would have restarted it.
template <typename... Values>
Outcome blocking_host_call(long number, Values... values) {
  return make_host_call(number, {(unsigned long)values...}, needs_attention);
}

// For signal handlers: cancels a blocking call that the thread was about to make.
void cancel_blocking_call(ucontext_t& context);

inline Result<Fd> own(const Outcome& opened) { return Fd(static_cast<int>(TRY(opened))); }

// A name for the file behind a host descriptor, which no rename or link can redirect.
inline std::string pinned_path(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

Result<std::string> read_link(int folder, const std::string& name);

// How many processors the calling thread may use.
int cpu_count();

void close_all_except(std::vector<int> kept);

}  // namespace cordon::vmm
