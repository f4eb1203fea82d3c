#include "vmm/cell/cell_cgroup.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "vmm/cell/proc_files.hpp"

namespace cordon::vmm {

CellCgroup::CellCgroup(int parent, std::string name) : parent_(parent), name_(std::move(name)) {
  check(::mkdirat(parent_, name_.c_str(), 0755), "create a cell's cgroup");
  folder_ = Fd(check(::openat(parent_, name_.c_str(), O_PATH | O_CLOEXEC), "open a cell's cgroup"));
}

void CellCgroup::set(const char* file, const std::string& value) const {
  const Fd setting(check(::openat(fd(), file, O_WRONLY | O_CLOEXEC), "open a cell's " + std::string(file)));
  write_all(setting.get(), value, file);
}

void CellCgroup::set_limits(const CellLimits& limits) const {
  constexpr std::uint64_t kPeriodMicroseconds = 100'000;
  // The kernel charges private files too, and they have a limit of their own.
  set("memory.max", std::to_string(limits.memory + limits.disk));
  // The cell refuses a task sooner. This leaves room for a thread of KVM's and a mailbox's in each VM, and
  // for process 1, spare threads and teardowns.
  set("pids.max", std::to_string(3 * std::uint64_t{limits.tasks} + 128));
  if (limits.milli_cpus) {
    set("cpu.max", std::to_string(limits.milli_cpus * kPeriodMicroseconds / 1000) + " " +
                       std::to_string(kPeriodMicroseconds));
  }
}

std::uint64_t CellCgroup::memory_used() const {
  const std::string counts = "\n" + read_report("memory.stat", fd());
  const std::uint64_t held = sum_after(counts, {"\nanon ", "\nkernel ", "\nsock "}) +
                             sum_after(read_report("memory.swap.current", fd()), {""});
  return held - std::min(held, sum_after(counts, {"\nslab_reclaimable "}));
}

bool CellCgroup::remove() const {
  return ::unlinkat(parent_, name_.c_str(), AT_REMOVEDIR) == 0 || errno != EBUSY;
}

}  // namespace cordon::vmm
