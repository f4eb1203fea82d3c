// The cgroup v2 subtree that holds a cgroup for each cell, where one is delegated to this process.
#pragma once

#include <string>

#include "base/fd.hpp"

namespace cordon::vmm {

struct Cgroups {
  Fd folder;           // empty if there is none
  std::string detail;  // its path, or why there is none

  bool ran_out_of_memory(const std::string& cell) const;
  // Removes the cgroups whose names start with `prefix`, and waits for their processes to end if need be.
  void remove_all(const std::string& prefix) const;
};

// The first call takes over this process's cgroup if it is marked as delegated and holds no other process, so
// it must come before any child is started. Being able to write there is no sign that it is Cordon's.
const Cgroups& delegated_cgroups();

}  // namespace cordon::vmm
