#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace cordon::vmm {

// Linux's default for what a socket may have sent and its peer not read.
inline constexpr std::uint64_t kUsualSocketBuffer = 208 << 10;

// What the kernel keeps behind one descriptor: buffers, descriptors in flight, epoll watches and locks.
struct DescriptorMemory {
  std::uint64_t object = 0;  // the same for every descriptor that shares this memory
  std::uint64_t bytes = 0;
  bool has_backlog = false;  // a listener with connections that wait, whose buffers nothing reports
};

// For each descriptor that holds any. `folder` is that of the process in /proc. Throws Error.
std::vector<DescriptorMemory> survey_descriptors(pid_t pid, const std::string& folder);

}  // namespace cordon::vmm
