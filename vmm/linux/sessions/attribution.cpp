#include "vmm/linux/sessions/attribution.hpp"

#include <asm/prctl.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/process_lock.hpp"

namespace cordon::vmm {
namespace {

std::uint32_t action_of_process = 0;
std::vector<std::weak_ptr<Turn>> live_turns;  // ProcessLock guards it
thread_local Turn* counted_turn = nullptr;

// The cell has no other use for a host thread's GS base, and the BPF programs can read it (bpf/cell.bpf.h).
void show_kernel(std::uint32_t action) {
  expect(host_call(SYS_arch_prctl, ARCH_SET_GS, action), "tell the kernel a thread's action");
}

}  // namespace

std::uint32_t current_action() { return current_turn ? current_turn->action : action_of_process; }

bool runs_many_actions() { return action_of_process == 0 && std::holds_alternative<Turns>(cell.start.task); }

void note_in_guest(bool is_in_guest) {
  Turn* const turn = is_in_guest ? current_turn.get() : nullptr;
  if (turn == counted_turn) return;
  if (counted_turn) --counted_turn->threads_in_guest;
  if (turn) ++turn->threads_in_guest;
  counted_turn = turn;
}

std::shared_ptr<Turn> only_turn_in_guest() {
  const ProcessLock lock;
  std::shared_ptr<Turn> found;
  for (const std::weak_ptr<Turn>& known : live_turns) {
    std::shared_ptr<Turn> turn = known.lock();
    if (!turn || turn->threads_in_guest == 0) continue;
    if (found) return nullptr;
    found = std::move(turn);
  }
  return found;
}

void act_for(std::shared_ptr<Turn> turn) {
  note_in_guest(false);
  if (turn) {
    const ProcessLock lock;
    std::erase_if(live_turns, [&](const auto& known) { return known.expired() || known.lock() == turn; });
    live_turns.push_back(turn);
  }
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
