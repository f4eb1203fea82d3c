#pragma once

#include <mutex>

#include "vmm/guest/abi.h"
#include "vmm/linux/guest_types.hpp"

namespace cordon::vmm {

class AddressSpace;

// Owns the cell's side of struct cordon_output. The first guest process shares the ring with process 1, which
// outlives it and drains what is left, so no kill loses a print. Any other process prints by system calls.
class OutputRing {
 public:
  // In process 1, before it forks.
  void create();
  // Maps the ring for the guest, once, and says where.
  Outcome attach(AddressSpace& memory);
  // For a process whose guest memory is gone.
  void detach();
  void before_replacing(GuestFd fd);
  // Writes out what the guest has printed. After every exit, so that output keeps its order.
  void drain();
  void after_fork();

 private:
  // The guest can change any of it at any time.
  volatile cordon_output* ring_ = nullptr;
  GuestAddress guest_view_ = 0;
  std::mutex draining_;
};

}  // namespace cordon::vmm
