#include "vmm/linux/sessions/attribution.hpp"

#include <asm/prctl.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

std::uint32_t action_of_process = 0;

// The cell has no other use for a host thread's GS base, and the BPF programs can read it (bpf/cell.bpf.h).
void show_kernel(std::uint32_t action) {
  expect(host_call(SYS_arch_prctl, ARCH_SET_GS, action), "tell the kernel a thread's action");
}

}  // namespace

std::uint32_t current_action() { return current_turn ? current_turn->action : action_of_process; }

void act_for(std::shared_ptr<Turn> turn) {
  current_turn = std::move(turn);
  if (cell.start.kernel_enforces) show_kernel(current_action());
}

void belong_to(std::uint32_t action) {
  action_of_process = action;
  show_kernel(action);
  cell.usage->interrupts.add_this_process(action);
}

void inherit_action(DescriptorTable& descriptors) {
  if (current_action() == 0) return;
  belong_to(current_action());
  if (!current_turn) return;
  for (const GuestFd fd : descriptors.numbers()) {
    const FileRef file = *descriptors.get(fd);
    if (file->traits.standard_stream < 0) continue;
    if (!descriptors.put(fd, make_file(duplicate(file->fd())), *descriptors.closes_on_exec(fd)))
      descriptors.close(fd).ignore_error();
  }
  cell.channel = std::move(current_turn->channel);
  current_turn.reset();
}

}  // namespace cordon::vmm
