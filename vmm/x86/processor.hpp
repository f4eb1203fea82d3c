// The few facts of the processor that a guest without a kernel needs.
#pragma once

#include <cstdint>

namespace cordon::vmm::x86 {

// Linux's selectors, which programs and signal frames expect.
inline constexpr std::uint16_t kKernelCode = 0x10;
inline constexpr std::uint16_t kSysretBase = 0x23;
inline constexpr std::uint16_t kUserData = 0x2b;
inline constexpr std::uint16_t kUserCode = 0x33;
inline constexpr std::uint16_t kTaskState = 0x40;

// Offsets from CORDON_DESCRIPTOR_TABLES.
inline constexpr std::uint64_t kGdt = 0;
inline constexpr std::uint64_t kIdt = 0x100;

inline constexpr std::uint64_t kCr0 = 0x80050033;  // PG, AM, WP, NE, ET, MP, PE
inline constexpr std::uint64_t kCr4 = 0x50620;     // OSXSAVE, FSGSBASE, OSXMMEXCPT, OSFXSR, PAE
inline constexpr std::uint64_t kEfer = 0xd01;      // NXE, LMA, LME, SCE

inline constexpr std::uint32_t kMsrStar = 0xc0000081;
inline constexpr std::uint32_t kMsrLstar = 0xc0000082;
inline constexpr std::uint32_t kMsrSyscallMask = 0xc0000084;

inline constexpr std::uint64_t kTrapFlag = 0x100;
inline constexpr std::uint64_t kDirectionFlag = 0x400;
inline constexpr std::uint64_t kUserFlags = 0x240dd5;  // those that a program may change
inline constexpr std::uint64_t kFixedFlags = 0x3202;   // IOPL 3, for a stub that runs in ring 3, and IF

inline constexpr std::uint64_t kSyscallLength = 2;
inline constexpr std::uint64_t kRedZone = 128;

// The error code of a page fault.
inline constexpr std::uint64_t kFaultOnPresent = 1;
inline constexpr std::uint64_t kFaultOnWrite = 2;

// For each turn of a loop that waits for another core.
inline void relax() { __builtin_ia32_pause(); }

enum Vector : unsigned {
  kDivideError = 0,
  kDebug = 1,
  kBreakpoint = 3,
  kInvalidOpcode = 6,
  kStackFault = 12,
  kPageFault = 14,
  kFloatingPoint = 16,
  kAlignmentCheck = 17,
  kSimdError = 19,
};

}  // namespace cordon::vmm::x86
