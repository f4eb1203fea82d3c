#pragma once

#include <string>

#include "base/fd.hpp"
#include "vmm/channel/spawner_messages.hpp"

namespace cordon::vmm {

// One cell's cgroup, which the cell is born into. Every cell's has the same weight. Throws Error.
class CellCgroup {
 public:
  // `parent` is borrowed.
  CellCgroup(int parent, std::string name);
  CellCgroup(const CellCgroup&) = delete;
  CellCgroup& operator=(const CellCgroup&) = delete;

  int fd() const { return folder_.get(); }
  void set_limits(const CellLimits& limits) const;
  // What counts against the memory limit: neither files nor caches.
  std::uint64_t memory_used() const;
  // False while a process is left in it.
  bool remove() const;

 private:
  void set(const char* file, const std::string& value) const;

  int parent_;
  std::string name_;
  Fd folder_;
};

}  // namespace cordon::vmm
