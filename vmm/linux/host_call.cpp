#include "vmm/linux/host_call.hpp"

#include <sched.h>

#include <algorithm>
#include <climits>

#include "vmm/x86/registers.hpp"

extern "C" {
long cordon_host_call(long number, const unsigned long* arguments, const void* cancel);
extern const char cordon_host_call_begin[], cordon_host_call_end[], cordon_host_call_cancelled[];
}

namespace cordon::vmm {

Outcome make_host_call(long number, const Arguments& arguments, const std::atomic<bool>& cancel) {
  static_assert(kRestart == 513);
  long result = 0;
  do {
    result = cordon_host_call(number, arguments.data(), &cancel);
  } while (result == -kRestart && !cancel);
  return outcome_of(result);
}

void cancel_blocking_call(ucontext_t& context) {
  divert(context, cordon_host_call_begin, cordon_host_call_end, cordon_host_call_cancelled);
}

Result<std::string> read_link(int folder, const std::string& name) {
  char target[PATH_MAX];
  return std::string(target, TRY(host_call(SYS_readlinkat, folder, name.c_str(), target, sizeof target)));
}

int cpu_count() {
  cpu_set_t cpus;
  return ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

void close_all_except(std::vector<int> kept) {
  std::ranges::sort(kept);
  int first = 0;
  for (const int fd : kept) {
    if (fd > first) expect(host_call(SYS_close_range, first, fd - 1, 0), "close descriptors");
    first = std::max(first, fd + 1);
  }
  expect(host_call(SYS_close_range, first, ~0U, 0), "close descriptors");
}

}  // namespace cordon::vmm
