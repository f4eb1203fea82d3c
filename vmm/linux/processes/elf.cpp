#include "vmm/linux/processes/elf.hpp"

#include <unistd.h>

#include <climits>
#include <cstring>

#include "vmm/kvm/unsafe_memory.hpp"

namespace cordon::vmm {
namespace {

constexpr std::size_t kMaxProgramHeaders = 1024;

bool read_exactly(int fd, void* to, std::size_t size, std::uint64_t offset) {
  return ::pread(fd, to, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
}

bool is_loadable(const Elf64_Phdr& segment) {
  return segment.p_filesz <= segment.p_memsz && segment.p_vaddr % kPage == segment.p_offset % kPage &&
         GuestMemory::contains(segment.p_vaddr, segment.p_memsz) && segment.p_offset < GuestMemory::kSize;
}

}  // namespace

Result<ElfFile> read_elf(int fd) {
  const Errno malformed{ENOEXEC};
  Elf64_Ehdr header{};
  if (!read_exactly(fd, &header, sizeof header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64 ||
      (header.e_type != ET_EXEC && header.e_type != ET_DYN) || header.e_phentsize != sizeof(Elf64_Phdr) ||
      header.e_phnum > kMaxProgramHeaders) {
    return malformed;
  }
  std::vector<Elf64_Phdr> headers(header.e_phnum);
  if (!read_exactly(fd, headers.data(), headers.size() * sizeof(Elf64_Phdr), header.e_phoff))
    return malformed;

  ElfFile file{.position_independent = header.e_type == ET_DYN,
               .entry = header.e_entry,
               .header_count = header.e_phnum};
  for (const Elf64_Phdr& segment : headers) {
    if (segment.p_type == PT_INTERP && file.interpreter.empty()) {
      if (segment.p_filesz < 2 || segment.p_filesz > PATH_MAX) return malformed;
      std::vector<char> name(segment.p_filesz);
      if (!read_exactly(fd, name.data(), name.size(), segment.p_offset) || name.back() != '\0')
        return malformed;
      file.interpreter = name.data();
    }
    if (segment.p_type != PT_LOAD || segment.p_memsz == 0) continue;
    if (!is_loadable(segment)) return malformed;
    if (!file.segments.empty() &&
        segment.p_vaddr < file.segments.back().p_vaddr + file.segments.back().p_memsz) {
      return malformed;
    }
    if (header.e_phoff - segment.p_offset < segment.p_filesz) {
      file.header_address = segment.p_vaddr + (header.e_phoff - segment.p_offset);
    }
    file.segments.push_back(segment);
  }
  if (file.segments.empty()) return malformed;
  return file;
}

}  // namespace cordon::vmm
