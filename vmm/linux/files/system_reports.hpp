// The text of the files in /proc and /sys that are about the whole system. The system is the action: of the
// host they tell only its kernel's version, its processors and its clocks.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace cordon::vmm {

struct Report {
  std::string path;
  std::string (*write)();
};

std::span<const Report> system_reports();

// In the forms of `mounts` and `mountinfo`.
std::string mount_list();
std::string mount_details();

// How much of the memory limit this process has yet to use, at best.
std::uint64_t free_memory();

}  // namespace cordon::vmm
