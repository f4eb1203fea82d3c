#include "vmm/linux/cell_usage.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "vmm/linux/cell.hpp"

namespace cordon::vmm {

CellUsage* CellUsage::create() {
  void* zeroes = ::mmap(nullptr, sizeof(CellUsage), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeroes == MAP_FAILED) throw_errno("allocate an action's usage");
  auto* usage = static_cast<CellUsage*>(zeroes);
  usage->disk.open();
  return usage;
}

Result<std::atomic<pid_t>*> CellUsage::admit_task() {
  // The first thread has no place. Threads of a template start before the limit is known.
  const std::size_t limit = cell.started || ::getpid() != kFirstGuestPid
                                ? std::max(cell.start.process_limit, 1U) - 1
                                : places_.size();
  const std::size_t places = std::min(limit, places_.size());
  if (TaskPlace* place = claim_place(std::span(places_).first(places), next_place_++)) return place;
  return Errno{EAGAIN};
}

}  // namespace cordon::vmm
