// The text of the few /proc and /sys files that runtimes read. It describes the guest, never the host or the
// cell.
#pragma once

#include <string>
#include <vector>

namespace cordon::vmm {

struct Report {
  std::string path;
  std::string (*write)();
};

const std::vector<Report>& system_reports();
// Their paths go after /proc/<pid>.
const std::vector<Report>& process_reports();

// How much of the memory limit this process has yet to use, at best.
std::uint64_t free_memory();

}  // namespace cordon::vmm
