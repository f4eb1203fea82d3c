// Reads and checks the headers of an untrusted ELF file. It touches nothing else, so it can be fuzzed alone.
#pragma once

#include <elf.h>

#include <string>
#include <vector>

#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// What loading needs of the headers.
struct ElfFile {
  bool position_independent = false;
  std::uint64_t entry = 0;
  std::uint64_t header_address = 0;  // of the program headers once loaded
  std::uint16_t header_count = 0;
  // The loadable ones: at least one, in order, and each within the guest window.
  std::vector<Elf64_Phdr> segments;
  std::string interpreter;
};

// ENOEXEC unless the file is a well-formed x86-64 program.
Result<ElfFile> read_elf(int fd);

}  // namespace cordon::vmm
