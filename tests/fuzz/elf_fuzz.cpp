// Any bytes as a program: they are refused, or load without leaving the guest's window.
#include <cstdlib>

#include "tests/fuzz/guest_window.hpp"
#include "vmm/linux/processes/exec.hpp"
#include "vmm/linux/processes/process.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace cordon::vmm;
  [[maybe_unused]] static const bool reserved = (prepare_guest_window(), true);
  cordon::Fd file = cordon::sealed_memory_file("program", {reinterpret_cast<const char*>(data), size});
  Result<ElfFile> headers = read_elf(file.get());
  if (!headers) return 0;
  load_executable(process, {.program = {std::move(file), std::move(*headers)}, .invocation = {{"program"}}})
      .ignore_error();
  for (const Region& region : process.memory.regions()) {
    if (region.start < kHugePage || region.end <= region.start || region.end > GuestMemory::kSize)
      std::abort();
  }
  return 0;
}
