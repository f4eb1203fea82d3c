// The text of the files in /proc and /sys that are about the whole system. The system is the action: of the
// host they tell only its kernel's version, its processors, its clocks and a few limits.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace cordon::vmm {

struct Report {
  std::string path;
  std::function<std::string()> write;
};

// Before the jail: reads the few limits of the host that bind an action too, and that programs size things
// by.
void note_host_limits();

std::span<const Report> system_reports();

// In the forms of `mounts` and `mountinfo`.
std::string mount_list();
std::string mount_details();

// How much of the memory limit this process has yet to use, at best.
std::uint64_t free_memory();

}  // namespace cordon::vmm
