#pragma once

#include <mutex>

#include "vmm/guest/abi.h"
#include "vmm/linux/guest_types.hpp"

namespace cordon::vmm {

// The cell's side of struct cordon_output.
class OutputRing {
 public:
  // 0 for a program that has no ring.
  void attach(GuestAddress address) { ring_.address = address; }
  bool attached() const { return ring_.address != 0; }
  void before_replacing(GuestFd fd);
  // Writes out what the guest has printed. After every exit, so that output keeps its order.
  void drain();
  // What is in the ring is the parent's to write.
  void after_fork();

 private:
  GuestPtr<std::uint32_t> field(std::size_t offset) const { return {ring_.address + offset}; }

  GuestPtr<cordon_output_state> ring_;
  std::mutex draining_;
};

}  // namespace cordon::vmm
