// Lays a new program out in guest memory, as the System V ABI has it.
#include <sys/auxv.h>
#include <sys/mman.h>

#include "base/embedded.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/exec.hpp"
#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {
namespace {

CORDON_EMBEDDED(vdso)

Outcome map_segment(AddressSpace& memory, const Elf64_Phdr& segment, GuestAddress bias, int fd) {
  const int protection = (segment.p_flags & PF_R ? PROT_READ : 0) |
                         (segment.p_flags & PF_W ? PROT_WRITE : 0) | (segment.p_flags & PF_X ? PROT_EXEC : 0);
  const GuestAddress start = round_down(bias + segment.p_vaddr, kPage);
  const GuestAddress data_end = bias + segment.p_vaddr + segment.p_filesz;
  const GuestAddress file_end = segment.p_filesz ? round_up(data_end, kPage) : start;
  const GuestAddress end = round_up(bias + segment.p_vaddr + segment.p_memsz, kPage);
  if (file_end > start) {
    TRY(memory.mmap(start, file_end - start, protection, MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE, fd,
                    round_down(segment.p_offset, kPage)));
    if (segment.p_memsz > segment.p_filesz) GuestMemory::zero(data_end, file_end - data_end);
  }
  if (end == file_end) return 0;
  return memory.mmap(file_end, end - file_end, protection, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0);
}

GuestAddress image_end(const ElfFile& headers) {
  return round_up(headers.segments.back().p_vaddr + headers.segments.back().p_memsz, kPage);
}

// Returns what was added to the file's addresses.
Result<GuestAddress> map_image(AddressSpace& memory, const ElfImage& image, GuestAddress preferred) {
  GuestAddress bias = 0;
  if (image.headers.position_independent) {
    const GuestAddress start = round_down(image.headers.segments.front().p_vaddr, kPage);
    const std::uint64_t span = image_end(image.headers) - start;
    bias = TRY(memory.mmap(preferred, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) - start;
  }
  for (const Elf64_Phdr& segment : image.headers.segments)
    TRY(map_segment(memory, segment, bias, image.file.get()));
  return bias;
}

// Pushes a new program's arguments, environment and auxiliary vector.
class StackWriter {
 public:
  explicit StackWriter(GuestAddress top) : top_(top) {}

  // The caller has bounded the arguments to a fraction of the stack.
  GuestAddress push(const void* bytes, std::size_t size, std::size_t alignment = 1) {
    top_ = round_down(top_ - size, alignment);
    GuestMemory::write(top_, bytes, size);
    return top_;
  }
  GuestAddress push(const std::string& text) { return push(text.c_str(), text.size() + 1); }
  // In rising order, as programs that rewrite their title expect. The list ends in a null pointer.
  std::vector<std::uint64_t> push(const std::vector<std::string>& texts) {
    std::vector<std::uint64_t> pointers(texts.size() + 1);
    for (std::size_t i = texts.size(); i-- > 0;) pointers[i] = push(texts[i]);
    return pointers;
  }

 private:
  GuestAddress top_;
};

}  // namespace

Result<CpuState> load_executable(Process& process, const Executable& executable) {
  AddressSpace& memory = process.memory;
  memory.reset();
  const GuestAddress system_area = memory.zones().system_area;
  Vcpu::fill_system_area(system_area);
  GuestMemory::write(system_area + CORDON_VDSO, vdso().data(), vdso().size());

  const ElfFile& headers = executable.program.headers;
  const GuestAddress bias = TRY(map_image(memory, executable.program, memory.zones().program));
  memory.set_break(bias + image_end(headers));
  const GuestAddress interpreter_bias =
      executable.interpreter ? TRY(map_image(memory, *executable.interpreter, 0)) : 0;
  const GuestAddress entry = executable.interpreter ? interpreter_bias + executable.interpreter->headers.entry
                                                    : bias + headers.entry;

  const Program& invocation = executable.invocation;
  StackWriter stack(system_area);
  char random[16];
  TRY(host_call(SYS_getrandom, random, sizeof random, 0));
  const std::uint64_t auxiliary[][2] = {
      {AT_SYSINFO_EHDR, system_area + CORDON_VDSO},
      {AT_HWCAP, ::getauxval(AT_HWCAP)},
      {AT_PAGESZ, kPage},
      {AT_CLKTCK, ::getauxval(AT_CLKTCK)},
      {AT_MINSIGSTKSZ, kPage},
      {AT_PHDR, bias + headers.header_address},
      {AT_PHENT, sizeof(Elf64_Phdr)},
      {AT_PHNUM, headers.header_count},
      {AT_BASE, interpreter_bias},
      {AT_ENTRY, bias + headers.entry},
      {AT_UID, ::getuid()},
      {AT_EUID, ::getuid()},
      {AT_GID, ::getgid()},
      {AT_EGID, ::getgid()},
      {AT_SECURE, 0},
      {AT_RANDOM, stack.push(random, sizeof random)},
      {AT_PLATFORM, stack.push("x86_64")},
      {AT_EXECFN, stack.push(executable.requested)},
      {AT_NULL, 0},
  };
  const std::vector<std::uint64_t> environment = stack.push(invocation.environment);
  std::vector<std::uint64_t> words = stack.push(invocation.argv);
  words.insert(words.begin(), invocation.argv.size());
  words.insert(words.end(), environment.begin(), environment.end());
  for (const auto& [key, value] : auxiliary) words.insert(words.end(), {key, value});
  return CpuState::initial(entry, stack.push(words.data(), words.size() * sizeof words[0], 16));
}

}  // namespace cordon::vmm
