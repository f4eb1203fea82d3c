// The text of the files in a process's or thread's folder in /proc.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "vmm/linux/processes/task_status.hpp"

namespace cordon::vmm {

struct ProcessReport {
  std::string_view name;
  std::string (*write)(const TaskRecord&, Extent);
  bool for_owner_only = false;  // only that process's own part of the cell knows the answer
};

std::span<const ProcessReport> process_reports();

}  // namespace cordon::vmm
