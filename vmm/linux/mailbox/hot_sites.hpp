#pragma once

#include <array>
#include <atomic>

#include "vmm/kvm/unsafe_memory.hpp"

namespace cordon::vmm {

class Process;

// Counts the calls that each `syscall` instruction of a process makes, and redirects the busy ones.
class HotSites {
 public:
  explicit HotSites(Process& process) : process_(process) {}

  // `way_back` is the address after the instruction.
  void note_call(std::uint32_t number, GuestAddress way_back);
  // Gives a program its code back as it was, before it moves it or makes it writable.
  void restore(GuestAddress start, std::uint64_t size);

 private:
  void redirect(GuestAddress site);

  Process& process_;
  // Sites that share a count only get redirected sooner.
  std::array<std::atomic<std::uint8_t>, 251> counts_{};
};

}  // namespace cordon::vmm
