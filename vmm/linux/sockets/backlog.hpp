#pragma once

namespace cordon::vmm {

// The most connections that wait on a Unix listener. Without a cgroup nothing reports their buffers, so the
// memory limit has to assume the worst of them.
inline constexpr unsigned kLongestBacklog = 128;

}  // namespace cordon::vmm
