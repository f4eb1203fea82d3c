#include "vmm/x86/trampoline.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "vmm/guest/abi.h"
#include "vmm/x86/features.hpp"
#include "vmm/x86/processor.hpp"

namespace cordon::vmm::x86 {
namespace {

using Byte = std::uint8_t;
constexpr Byte kJumpOpcode = 0xe9;
constexpr Byte kSyscall[] = {0x0f, 0x05};
constexpr std::uint64_t kCacheLine = 64;

struct [[gnu::packed]] TrampolineCode {
  Byte load_way_back[7] = {0x48, 0x8d, 0x0d, 13};  // lea way_back(%rip), %rcx
  Byte load_stub[2] = {0x49, 0xbb};                // movabs $stub, %r11
  std::uint64_t stub = 0;
  Byte enter[3] = {0x41, 0xff, 0xe3};     // jmp *%r11
  Byte way_back[3] = {0x48, 0x8d, 0x0d};  // lea after_site(%rip), %rcx
  std::int32_t to_after_site = 0;
  Byte displaced[37] = {};  // and a jump to what follows them
};
static_assert(sizeof(TrampolineCode) == Trampoline::kSize);
constexpr std::uint64_t kWayBack = offsetof(TrampolineCode, way_back);
constexpr std::uint64_t kDisplaced = offsetof(TrampolineCode, displaced);

// The upper three bytes of the jump's distance. Each leaves a window of 256 bytes for the trampoline: the
// first 690 MB below the site, and the second, for a program near address 0, 1.6 GB above. 0xd6 is the one
// that processors promise to keep invalid, but QEMU 10's emulator runs it.
std::array<std::uint32_t, 2> invalid_opcodes() {
  static const bool emulated = is_emulated_by_qemu();
  return {emulated ? 0xeaeaea00 : 0xd6d6d600, 0x60606000};
}

std::int32_t distance(GuestAddress from, GuestAddress to) { return static_cast<std::int32_t>(to - from); }

std::array<Byte, Trampoline::kJumpLength> jump_between(GuestAddress from, GuestAddress to) {
  std::array<Byte, Trampoline::kJumpLength> code{kJumpOpcode};
  const std::int32_t operand = distance(from + code.size(), to);
  std::memcpy(&code[1], &operand, sizeof operand);
  return code;
}

// Of a ModRM operand, unless it is relative to the instruction's own address.
std::optional<std::size_t> operand_length(std::span<const Byte> code) {
  const unsigned mode = code[0] >> 6, base = code[0] & 7;
  if (mode == 3) return 1;
  if (mode == 0 && base == 5) return std::nullopt;
  const bool indexed = base == 4, absolute = indexed && mode == 0 && (code[1] & 7) == 5;
  return 1 + indexed + (mode == 1 ? 1 : mode == 2 || absolute ? 4 : 0);
}

// Knows only what compilers and C libraries put after a system call, and that means the same anywhere.
std::optional<std::size_t> movable_length(std::span<const Byte> code) {
  constexpr Byte kWithOperand[] = {0x01, 0x09, 0x21, 0x29, 0x31, 0x39, 0x3b, 0x63, 0x85, 0x89, 0x8b, 0x8d};
  std::size_t at = 0;
  while (at < 3 && (code[at] == 0x66 || code[at] == 0x2e)) ++at;
  const bool pads = at > 0, wide = (code[at] & 0xf8) == 0x48;
  if ((code[at] & 0xf0) == 0x40) ++at;
  const Byte opcode = code[at++];
  const auto with_operand = [&](std::size_t immediate) -> std::optional<std::size_t> {
    const std::optional<std::size_t> operand = operand_length(code.subspan(at));
    return operand ? std::optional(at + *operand + immediate) : std::nullopt;
  };
  if (opcode == 0x90) return at;                                     // nop
  if (opcode == 0x0f && code[at++] == 0x1f) return with_operand(0);  // a longer nop
  if (pads || opcode == 0x0f) return std::nullopt;
  if (opcode == 0xc3 || (opcode & 0xf0) == 0x50) return at;                 // ret, push, pop
  if (opcode == 0x3d || ((opcode & 0xf8) == 0xb8 && !wide)) return at + 4;  // cmp or mov of a constant
  if (opcode == 0x83 || opcode == 0x81) return with_operand(opcode == 0x83 ? 1 : 4);
  if (opcode == 0xf7 && (code[at] & 0xf8) == 0xd8) return at + 1;  // neg
  return std::ranges::count(kWithOperand, opcode) ? with_operand(0) : std::nullopt;
}

std::optional<GuestAddress> find_place(GuestAddress site, const std::function<bool(GuestAddress)>& reserve) {
  for (const std::uint32_t opcodes : invalid_opcodes()) {
    const GuestAddress window = site + Trampoline::kJumpLength + static_cast<std::int32_t>(opcodes);
    for (GuestAddress place = round_up(window, Trampoline::kSize); place - window < 256;
         place += Trampoline::kSize) {
      if (reserve(round_down(place, kPage)) && !Trampoline::holding(place)) return place;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Trampoline> Trampoline::build(GuestAddress site, GuestAddress stub,
                                            const std::function<bool(GuestAddress)>& reserve) {
  std::array<Byte, 32> original{};
  if (!GuestMemory::read(site, original.data(), original.size())) return std::nullopt;
  if (!std::equal(std::begin(kSyscall), std::end(kSyscall), original.begin())) return std::nullopt;
  std::size_t end = kSyscallLength;
  while (end < kJumpLength) {
    const std::optional<std::size_t> length = movable_length(std::span(original).subspan(end));
    if (!length) return std::nullopt;
    end += *length;
  }
  const std::optional<GuestAddress> place = find_place(site, reserve);
  if (!place) return std::nullopt;

  TrampolineCode code{.stub = stub + CORDON_STUB_JUMP,
                      .to_after_site = distance(*place + kDisplaced, site + kSyscallLength)};
  Byte* const rest = std::copy(&original[kSyscallLength], &original[end], code.displaced);
  std::ranges::copy(jump_between(*place + kDisplaced + (rest - code.displaced), site + end), rest);
  if (!GuestMemory::write(*place, &code, sizeof code)) return std::nullopt;
  return Trampoline(*place, site);
}

bool Trampoline::installs_at_once(GuestAddress site) { return site % kCacheLine + kJumpLength <= kCacheLine; }

std::array<Byte, Trampoline::kJumpLength> Trampoline::jump() const { return jump_between(site_, address_); }

bool Trampoline::write_site(const std::array<Byte, kJumpLength>& bytes) const {
  if (!installs_at_once(site_)) return GuestMemory::write(site_, bytes.data(), bytes.size());
  std::uint64_t word = 0;
  const GuestAddress start = std::min(site_, round_down(site_, kCacheLine) + kCacheLine - sizeof word);
  if (!GuestMemory::read(start, &word, sizeof word)) return false;
  std::ranges::copy(bytes, reinterpret_cast<Byte*>(&word) + (site_ - start));
  return GuestMemory::exchange(start, word);
}

bool Trampoline::install() const { return write_site(jump()); }

bool Trampoline::uninstall() const {
  std::array<Byte, kJumpLength> original{kSyscall[0], kSyscall[1]};
  return GuestMemory::read(address_ + kDisplaced, &original[kSyscallLength], kJumpLength - kSyscallLength) &&
         write_site(original);
}

bool Trampoline::is_installed() const {
  std::array<Byte, kJumpLength> found{};
  return GuestMemory::read(site_, found.data(), found.size()) && found == jump();
}

std::optional<Trampoline> Trampoline::holding(GuestAddress instruction) {
  const GuestAddress address = round_down(instruction, kSize);
  const TrampolineCode usual;
  TrampolineCode code;
  if (!GuestMemory::read(address, &code, sizeof code) ||
      std::memcmp(&code, &usual, offsetof(TrampolineCode, stub)) != 0 ||
      std::memcmp(code.enter, usual.enter, sizeof code.enter + sizeof code.way_back) != 0) {
    return std::nullopt;
  }
  return Trampoline(address, address + kDisplaced + code.to_after_site - kSyscallLength);
}

std::optional<Trampoline> Trampoline::displacing(GuestAddress instruction) {
  for (GuestAddress site = instruction - kSyscallLength; instruction - site < kJumpLength; --site) {
    struct [[gnu::packed]] {
      Byte opcode;
      std::int32_t distance;
    } jump{};
    if (!GuestMemory::read(site, &jump, sizeof jump) || jump.opcode != kJumpOpcode) continue;
    const std::optional<Trampoline> target = holding(site + kJumpLength + jump.distance);
    if (target && target->site_ == site) return target;
  }
  return std::nullopt;
}

bool Trampoline::precedes_call(GuestAddress instruction) const { return instruction < address_ + kWayBack; }

bool Trampoline::is_way_back(GuestAddress instruction) const { return instruction == address_ + kWayBack; }

GuestAddress Trampoline::original_of(GuestAddress instruction) const {
  if (precedes_call(instruction)) return site_;
  return site_ + kSyscallLength + (is_way_back(instruction) ? 0 : instruction - address_ - kDisplaced);
}

GuestAddress Trampoline::copy_of(GuestAddress instruction) const {
  return address_ + kDisplaced + (instruction - site_ - kSyscallLength);
}

}  // namespace cordon::vmm::x86
