#include "vmm/linux/cell.hpp"

#include <sys/mman.h>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/files/private_files.hpp"
#include "vmm/linux/sessions/attribution.hpp"

namespace cordon::vmm {

void Cell::send(CellMessage message) const {
  send_message((current_turn ? current_turn->channel : channel).get(), std::move(message));
}

void Cell::await_start() {
  std::optional<Start> message = await_message<Start>(channel.get());
  if (!message) ::_exit(0);
  start = std::move(*message);

  const auto size = check(::lseek(start.tables.get(), 0, SEEK_END), "size the policy");
  void* words = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, start.tables.get(), 0);
  if (words == MAP_FAILED) throw_errno("map the policy");
  start.tables.reset();
  tables = {static_cast<const unsigned*>(words), static_cast<unsigned>(size / sizeof(unsigned))};

  place_start_files();
  // Landlock would refuse ahead of the BPF programs, and leave no record.
  if (!start.kernel_enforces) landlock.complete(private_root.get(), start.roots);
}

std::vector<int> Cell::descriptors() const {
  std::vector<int> kept{channel.get(),        kvm->fd(),
                        private_root.get(),   standard_output.get(),
                        standard_error.get(), start.template_file(),
                        start.labels.get(),   null_input.get()};
  for (const Fd& fd : held) kept.push_back(fd.get());
  return kept;
}

}  // namespace cordon::vmm
