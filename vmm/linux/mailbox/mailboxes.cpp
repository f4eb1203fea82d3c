#include "vmm/linux/mailbox/mailboxes.hpp"

#include "vmm/linux/cell.hpp"
#include "vmm/linux/mailbox/served_calls.hpp"
#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {
namespace {

// Exits that this thread has made in quick succession.
thread_local unsigned quick_exits = 0;

std::size_t usable_cores() {
  static const std::size_t count = cpu_count();
  return count;
}

}  // namespace

Mailboxes::Pause::Pause(Mailboxes& mailboxes) : mailboxes_(mailboxes) {
  const ProcessLock lock;
  ++mailboxes_.pauses_;
  mailboxes_.close_all();
}

Mailboxes::Pause::~Pause() {
  const ProcessLock lock;
  --mailboxes_.pauses_;
}

GuestAddress Mailboxes::address_of(std::size_t index) const {
  return process_.memory.zones().system_area + CORDON_MAILBOXES + index * CORDON_MAILBOX_SIZE;
}

void Mailboxes::note_exit(std::uint32_t number, Clock::duration in_guest) {
  constexpr int kQuickGap = 4;  // in exits' worth of time
  Mailbox* busy = nullptr;
  {
    const ProcessLock lock;
    exit_cost_ = std::min(exit_cost_, in_guest);
    // A host thread that was started before the action would have missed its confinement.
    if (!cell.started || pauses_ > 0 || syscall_path == SyscallPath::kExits || !suits_mailbox(number)) return;
    if (syscall_path == SyscallPath::kMailbox) return mailboxes_[0].wake(process_, address_of(0), exit_cost_);
    quick_exits = in_guest < kQuickGap * exit_cost_ ? quick_exits + 1 : quick_exits / 2;
    busy = wake_or_choose_wait();
  }
  if (busy) busy->await_sleep();
}

// Returns a mailbox that the current thread should wait for.
Mailbox* Mailboxes::wake_or_choose_wait() {
  const std::size_t count = std::min(mailboxes_.size(), usable_cores() / 2);
  for (std::size_t index = 0; index < count; ++index) {
    Mailbox& mailbox = mailboxes_[index];
    if (mailbox.is_awake() && woken_by_[index] == Thread::current()) return nullptr;
    if (mailbox.is_awake()) continue;
    if (!mailbox.is_due_after(quick_exits)) return nullptr;
    quick_exits = 0;
    woken_by_[index] = Thread::current();
    mailbox.wake(process_, address_of(index), exit_cost_);
    return nullptr;
  }
  // Where exits are dear, one thread with a mailbox does several times the work of two without. So a thread
  // that does little but make calls leaves its core to a mailbox, and takes its turn later.
  constexpr std::chrono::microseconds kDearExit{10};
  constexpr unsigned kLittleButCalls = 8;
  const bool crowded = count > 0 && process_.thread_count() + count > usable_cores();
  return crowded && exit_cost_ > kDearExit && quick_exits >= kLittleButCalls ? &mailboxes_[0] : nullptr;
}

void Mailboxes::close_all() {
  const ProcessLock lock;
  for (Mailbox& mailbox : mailboxes_) mailbox.close();
}

void Mailboxes::stop() {
  close_all();
  for (Mailbox& mailbox : mailboxes_) mailbox.interrupt();
}

void Mailboxes::after_fork() {
  // Writing to the system area would copy a huge page, which a child may never need to.
  if (woken_by_[0] || syscall_path == SyscallPath::kMailbox)
    GuestMemory::zero(address_of(0), CORDON_MAILBOX_COUNT * CORDON_MAILBOX_SIZE);
  new (&mailboxes_) decltype(mailboxes_);
  woken_by_ = {};
  pauses_ = quick_exits = 0;
}

}  // namespace cordon::vmm
