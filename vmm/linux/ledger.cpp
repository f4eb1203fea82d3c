#include "vmm/linux/ledger.hpp"

#include <signal.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "base/error.hpp"
#include "vmm/linux/cell.hpp"

namespace cordon::vmm {

Ledger* Ledger::create() {
  void* zeroes = ::mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (zeroes == MAP_FAILED) throw_errno("allocate an action's ledger");
  return static_cast<Ledger*>(zeroes);
}

Result<std::atomic<pid_t>*> Ledger::admit_task() {
  // The first thread has no place. Threads of a template start before the limit is known.
  const std::size_t limit = cell.started ? std::max(cell.start.process_limit, 1U) - 1 : tasks_.size();
  const std::size_t places = std::min(limit, tasks_.size());
  const std::size_t first = next_place_++;
  for (std::size_t i = 0; i < places; ++i) {
    // Nobody gives a place back: it is free once its task is gone.
    std::atomic<pid_t>& place = tasks_[(first + i) % places];
    pid_t holder = place;
    if ((holder == 0 || ::kill(holder, 0) < 0) && place.compare_exchange_strong(holder, ::gettid()))
      return &place;
  }
  return Errno{EAGAIN};
}

std::uint64_t Ledger::reserve_disk(std::uint64_t wanted) {
  struct statfs usage {};
  if (wanted == 0 || ::fstatfs(cell.private_root.get(), &usage) < 0) return 0;
  const std::uint64_t limit = cell.start.disk_limit;
  const std::uint64_t in_private = (usage.f_blocks - usage.f_bfree) * usage.f_bsize;
  std::uint64_t used = disk_used_;
  std::uint64_t granted = 0;
  do {
    granted = std::min(wanted, limit - std::min(limit, used + in_private));
  } while (!disk_used_.compare_exchange_weak(used, used + granted));
  return granted;
}

void Ledger::release_disk(std::uint64_t bytes) {
  std::uint64_t used = disk_used_;
  while (!disk_used_.compare_exchange_weak(used, used - std::min(used, bytes))) {
  }
}

}  // namespace cordon::vmm
