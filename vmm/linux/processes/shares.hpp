#pragma once

#include "vmm/linux/processes/throttle.hpp"
#include "vmm/linux/processes/user_quota.hpp"
#include "vmm/linux/sockets/loopback_use.hpp"

namespace cordon::vmm {

// What keeps a cell to its share of the host, in memory that its processes and the supervisor have in common
// and its guests cannot see. Any of those processes may be killed at any moment, so there is no lock.
struct Shares {
  Throttle throttle;
  UserQuota quota;
  LoopbackUse loopback;
};

}  // namespace cordon::vmm
