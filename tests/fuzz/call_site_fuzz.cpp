// Any bytes as a program's code. Redirecting a site changes only its jump, and every instruction that the
// jump displaced has a copy that leads back to it.
#include <sys/mman.h>

#include <cstdlib>
#include <string>

#include "tests/fuzz/guest_window.hpp"
#include "vmm/x86/trampoline.hpp"

using namespace cordon::vmm;
using x86::Trampoline;

namespace {

constexpr GuestAddress kCode = 1ULL << 32;

bool map_blank(GuestAddress page) {
  return ::mmap(GuestMemory::for_kernel(page, kPage), kPage, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

std::string bytes_at(GuestAddress address, std::size_t size) {
  std::string bytes(size, '\0');
  GuestMemory::read(address, bytes.data(), size);
  return bytes;
}

void require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  [[maybe_unused]] static const bool prepared = (prepare_guest_window(), true);
  if (size == 0 || size > 64) return 0;
  const GuestAddress site = kCode + data[0];
  map_blank(kCode);
  GuestMemory::write(site, "\x0f\x05", 2);
  GuestMemory::write(site + 2, data + 1, size - 1);
  const std::string before = bytes_at(kCode, kPage);

  const std::optional<Trampoline> built = Trampoline::build(site, 0, map_blank);
  if (!built) return 0;
  require(built->install() && built->is_installed());
  std::string after = bytes_at(kCode, kPage);
  require(after.replace(data[0], Trampoline::kJumpLength, before, data[0], Trampoline::kJumpLength) ==
          before);
  for (GuestAddress instruction = site + 2; instruction < site + Trampoline::kJumpLength; ++instruction) {
    const GuestAddress copy = Trampoline::displacing(instruction).value().copy_of(instruction);
    require(bytes_at(copy, 1)[0] == before[instruction - kCode]);
    require(Trampoline::holding(copy).value().original_of(copy) == instruction);
  }
  require(built->uninstall() && bytes_at(kCode, kPage) == before);
  return 0;
}
