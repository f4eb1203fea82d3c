#include "vmm/linux/files/private_room.hpp"

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

constexpr std::uint64_t kInodesOfAnyGuest = 256;

Result<struct statfs> private_usage() {
  struct statfs usage {};
  TRY(host_call(SYS_fstatfs, cell.private_root.get(), &usage));
  return usage;
}

}  // namespace

std::uint64_t private_bytes_for(std::uint64_t disk_limit) {
  return disk_limit + kReservedBlocks * kPrivateBlock;
}

std::uint64_t private_inodes_for(std::uint64_t disk_limit) {
  return disk_limit / kPrivateBlock + kInodesOfAnyGuest + kReservedInodes;
}

Outcome require_private_inode() {
  if (TRY(private_usage()).f_ffree <= kReservedInodes) return Errno{ENOSPC};
  return 0;
}

bool is_reserve_spent() {
  const Result<struct statfs> usage = private_usage();
  return usage && (usage->f_bfree == 0 || usage->f_ffree == 0);
}

}  // namespace cordon::vmm
