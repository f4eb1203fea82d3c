#include "vmm/linux/host_call.hpp"

#include <algorithm>
#include <climits>

// A handler that finds the thread between `begin` and `end` moves it to `cancelled`. That closes the gap
// between testing the flag and entering the kernel.
asm(R"(
        .pushsection .text
cordon_host_call:
        mov %rdx, %r11
        mov %rdi, %rax
        mov (%rsi), %rdi
        mov 16(%rsi), %rdx
        mov 24(%rsi), %r10
        mov 32(%rsi), %r8
        mov 40(%rsi), %r9
        mov 8(%rsi), %rsi
cordon_host_call_begin:
        cmpb $0, (%r11)
        jne cordon_host_call_cancelled
        syscall
cordon_host_call_end:
        ret
cordon_host_call_cancelled:
        mov $-513, %rax
        ret
        .popsection
)");

extern "C" {
long cordon_host_call(long number, const unsigned long* arguments, const void* cancel);
extern const char cordon_host_call_begin[], cordon_host_call_end[], cordon_host_call_cancelled[];
}

namespace cordon::vmm {

Outcome make_host_call(long number, const Arguments& arguments, const std::atomic<bool>& cancel) {
  static_assert(kRestart == 513);
  constexpr long kLargestErrno = 4095;
  long result = 0;
  do {
    result = cordon_host_call(number, arguments.data(), &cancel);
  } while (result == -kRestart && !cancel);
  if (result < 0 && result >= -kLargestErrno) return Errno{static_cast<int>(-result)};
  return result;
}

void cancel_blocking_call(ucontext_t& context) {
  greg_t& instruction = context.uc_mcontext.gregs[REG_RIP];
  if (instruction >= reinterpret_cast<greg_t>(cordon_host_call_begin) &&
      instruction < reinterpret_cast<greg_t>(cordon_host_call_end)) {
    instruction = reinterpret_cast<greg_t>(cordon_host_call_cancelled);
  }
}

Result<std::string> read_link(int folder, const std::string& name) {
  char target[PATH_MAX];
  return std::string(target, TRY(host_call(SYS_readlinkat, folder, name.c_str(), target, sizeof target)));
}

void close_all_except(std::vector<int> kept) {
  std::ranges::sort(kept);
  int first = 0;
  for (const int fd : kept) {
    if (fd > first) host_call(SYS_close_range, first, fd - 1, 0);
    first = std::max(first, fd + 1);
  }
  host_call(SYS_close_range, first, ~0U, 0);
}

}  // namespace cordon::vmm
