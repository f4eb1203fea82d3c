// Takes a `syscall` instruction out of a program's way, since PVM traps it.
//
// The instruction and the three bytes after it become a jump to a trampoline, which enters the stub and then
// runs the instructions that the jump displaced. Nothing is known of the code around the site, so another
// path may lead into those three bytes. They are therefore chosen to be invalid opcodes: such a path faults,
// and the cell sends it on to the trampoline's copy. All that is needed to tell is in guest memory, so a fork
// or a template inherits its redirections.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "vmm/kvm/unsafe_memory.hpp"

namespace cordon::vmm::x86 {

class Trampoline {
 public:
  static constexpr std::uint64_t kSize = 64;
  static constexpr std::uint64_t kJumpLength = 5;

  // Writes a trampoline for the instruction at `site`, unless what follows it cannot be moved or there is no
  // room. `reserve` makes a page ready to hold trampolines, if it can.
  static std::optional<Trampoline> build(GuestAddress site, GuestAddress stub,
                                         const std::function<bool(GuestAddress)>& reserve);
  // Whether install() is a single store, which other threads may safely run into.
  static bool installs_at_once(GuestAddress site);
  // These write the jump, and what was there before it. False if the site's memory is not writable.
  bool install() const;
  bool uninstall() const;
  bool is_installed() const;
  GuestAddress site() const { return site_; }

  static std::optional<Trampoline> holding(GuestAddress instruction);
  // The one whose jump has displaced `instruction`.
  static std::optional<Trampoline> displacing(GuestAddress instruction);

  // Whether an instruction of this trampoline comes before its system call, or is the first after it.
  bool precedes_call(GuestAddress instruction) const;
  bool is_way_back(GuestAddress instruction) const;
  // Between an instruction of this trampoline and the program's own.
  GuestAddress original_of(GuestAddress instruction) const;
  GuestAddress copy_of(GuestAddress instruction) const;

 private:
  Trampoline(GuestAddress address, GuestAddress site) : address_(address), site_(site) {}
  std::array<std::uint8_t, kJumpLength> jump() const;
  bool write_site(const std::array<std::uint8_t, kJumpLength>& bytes) const;

  GuestAddress address_;
  GuestAddress site_;
};

}  // namespace cordon::vmm::x86
