// Path resolution. The cell follows every link itself, in the guest's view of the files, and lets the host
// kernel follow none: what the policy judged is then what the call touches.
#pragma once

#include "bpf/operation.h"
#include "vmm/linux/files/location.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

// What to do with a symbolic link as the last name.
enum class Follow { kAlways, kIfTrailingSlash, kNever };

// Fails only for reasons that tell nothing of files the policy hides. A path that leads nowhere still has a
// Location, so that the caller can ask the policy before it admits to that.
Result<Location> resolve(Thread& thread, GuestFd folder, const std::string& path, cordon_operation operation,
                         Follow follow);
Result<Location> resolve(Thread& thread, GuestFd folder, GuestBytes path, cordon_operation operation,
                         Follow follow);

inline Follow follow_unless(bool no_follow) { return no_follow ? Follow::kIfTrailingSlash : Follow::kAlways; }

Result<std::string> working_directory(Thread& thread);

}  // namespace cordon::vmm
