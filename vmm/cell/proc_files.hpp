// Reading the kernel's reports on a process that may end at any moment.
#pragma once

#include <fcntl.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cordon::vmm {

// Both are empty if the process has gone. They throw Error if the reader lacks descriptors or memory.
std::string read_report(const std::string& path, int folder = AT_FDCWD);
std::vector<int> numbered_entries(const std::string& path);

// The sum of the numbers that follow each of `labels`.
std::uint64_t sum_after(const std::string& report, std::initializer_list<std::string_view> labels);

}  // namespace cordon::vmm
