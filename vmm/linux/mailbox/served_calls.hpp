// Which system calls a mailbox's thread may make for a guest thread.
#pragma once

#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {

class Thread;

// False for a call that concerns the calling thread itself, or that usually waits.
bool suits_mailbox(std::uint32_t number);

// Makes the call as `server`. Nothing if the guest's own thread must make it: then it has had no effect.
std::optional<Outcome> serve_call(Thread& server, std::uint32_t number, Arguments arguments);

}  // namespace cordon::vmm
