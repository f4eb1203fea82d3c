#include "vmm/x86/features.hpp"

#include <cpuid.h>

#include <cstring>
#include <initializer_list>
#include <utility>

namespace cordon::vmm::x86 {

// A guest has all of these that the host has. KVM's own list would not do: under PVM it omits most.
std::string feature_flags() {
  std::string flags;
  const auto add = [&](unsigned word, std::initializer_list<std::pair<int, const char*>> bits) {
    for (const auto& [bit, name] : bits) {
      if (word >> bit & 1) flags.append(" ").append(name);
    }
  };
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  // clang-format off
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx)) {
    add(edx, {{0, "fpu"}, {4, "tsc"}, {8, "cx8"}, {15, "cmov"}, {19, "clflush"}, {23, "mmx"}, {24, "fxsr"},
              {25, "sse"}, {26, "sse2"}});
    add(ecx, {{0, "pni"}, {1, "pclmulqdq"}, {9, "ssse3"}, {12, "fma"}, {13, "cx16"}, {19, "sse4_1"},
              {20, "sse4_2"}, {22, "movbe"}, {23, "popcnt"}, {25, "aes"}, {26, "xsave"}, {28, "avx"},
              {29, "f16c"}, {30, "rdrand"}});
  }
  if (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx)) {
    add(edx, {{11, "syscall"}, {20, "nx"}, {29, "lm"}});
    add(ecx, {{0, "lahf_lm"}, {5, "abm"}});
  }
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) {
    add(ebx, {{3, "bmi1"}, {5, "avx2"}, {8, "bmi2"}, {9, "erms"}, {16, "avx512f"}, {17, "avx512dq"},
              {19, "adx"}, {28, "avx512cd"}, {29, "sha_ni"}, {30, "avx512bw"}, {31, "avx512vl"}});
    add(ecx, {{1, "avx512vbmi"}, {8, "gfni"}, {9, "vaes"}, {10, "vpclmulqdq"}, {11, "avx512_vnni"}});
  }
  // clang-format on
  return flags;
}

bool is_emulated_by_qemu() {
  constexpr unsigned kHypervisorLeaf = 0x40000000;
  unsigned last_leaf = 0, name[3] = {};
  __cpuid(kHypervisorLeaf, last_leaf, name[0], name[1], name[2]);
  return std::memcmp(name, "TCGTCGTCGTCG", sizeof name) == 0;
}

}  // namespace cordon::vmm::x86
