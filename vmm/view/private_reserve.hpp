// The private file system is larger than the disk limit, so that the cell can still write its own files once
// the guest has filled its share.
#pragma once

#include <sys/vfs.h>

#include <algorithm>
#include <cstdint>

namespace cordon::vmm {

inline constexpr std::uint64_t kPrivateBlock = 4096;
// Enough for `ps` to read the reports of several hundred processes.
inline constexpr std::uint64_t kReservedBlocks = 2048;
inline constexpr std::uint64_t kReservedInodes = 8192;

// Makes the private file system's figures those of the guest's share.
inline void hide_reserve(struct statfs& usage) {
  for (auto* blocks : {&usage.f_blocks, &usage.f_bfree, &usage.f_bavail})
    *blocks -= std::min<std::uint64_t>(*blocks, kReservedBlocks);
  for (auto* inodes : {&usage.f_files, &usage.f_ffree})
    *inodes -= std::min<std::uint64_t>(*inodes, kReservedInodes);
}

}  // namespace cordon::vmm
