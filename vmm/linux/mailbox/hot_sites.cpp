#include "vmm/linux/mailbox/hot_sites.hpp"

#include "vmm/linux/processes/process.hpp"
#include "vmm/x86/trampoline.hpp"

namespace cordon::vmm {

using x86::Trampoline;

void HotSites::note_call(std::uint32_t number, GuestAddress way_back) {
  // Redirecting a site costs about as much as this many traps.
  constexpr std::uint8_t kCallsWorthRedirecting = 32;
  // Unwinders know a signal frame by the bytes of the code that returns from it.
  if (number == SYS_rt_sigreturn || syscall_path == SyscallPath::kExits) return;
  std::atomic<std::uint8_t>& count = counts_[way_back % counts_.size()];
  if (++count < kCallsWorthRedirecting) return;
  count = 0;
  redirect(way_back - x86::kSyscallLength);
}

void HotSites::redirect(GuestAddress site) {
  const ProcessLock lock;
  AddressSpace& memory = process_.memory;
  if (!memory.holds(site, Trampoline::kJumpLength, Region::kFileCode)) return;
  if (!Trampoline::installs_at_once(site) && process_.thread_count() > 1) return;
  const std::optional<Trampoline> trampoline =
      Trampoline::build(site, memory.zones().system_area + CORDON_STUB,
                        [&](GuestAddress page) { return memory.reserve_for_trampolines(page); });
  if (trampoline) memory.edit_code(site, Trampoline::kJumpLength, [&] { return trampoline->install(); });
}

void HotSites::restore(GuestAddress start, std::uint64_t size) {
  const ProcessLock lock;
  AddressSpace& memory = process_.memory;
  if (!memory.overlaps(start, size, Region::kFileCode)) return;
  for (const Region& region : memory.regions()) {
    if (region.content != Region::kTrampolines) continue;
    for (GuestAddress place = region.start; place < region.end; place += Trampoline::kSize) {
      const std::optional<Trampoline> trampoline = Trampoline::holding(place);
      if (!trampoline || trampoline->site() - start >= size || !trampoline->is_installed()) continue;
      memory.edit_code(trampoline->site(), Trampoline::kJumpLength, [&] { return trampoline->uninstall(); });
    }
  }
}

}  // namespace cordon::vmm
