#include "vmm/linux/mailbox/mailbox.hpp"

#include <linux/futex.h>
#include <sched.h>

#include "vmm/guest/abi.h"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/mailbox/served_calls.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sessions/attribution.hpp"

namespace cordon::vmm {
namespace {

struct PostedCall {
  std::uint32_t number;
  std::uint32_t flags;
  Arguments arguments;
};
static_assert(CORDON_MAILBOX_NUMBER + offsetof(PostedCall, arguments) == CORDON_MAILBOX_ARGUMENTS);

// All in exits' worth of time.
constexpr unsigned kCostOfWaking = 4, kCostOfStarting = 24, kLongestBackoff = 256;
constexpr int kFirstCredit = 4, kMostCredit = 16;

bool was_interrupted(long result) { return result == -EINTR || result == -kRestart; }

long swap_status(GuestAddress mailbox, long status) {
  auto word = static_cast<std::uint64_t>(status);
  return GuestMemory::exchange(mailbox + CORDON_MAILBOX_STATUS, word) ? static_cast<long>(word) : 0;
}

void wake_waiters(const void* word) {
  host_call(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX).ignore_error();
}

// Linux often wakes a thread on its waker's core, and may leave it there. Polling there keeps the guest from
// posting anything.
void leave_core(int core) {
  cpu_set_t allowed;
  if (core < 0 || ::sched_getcpu() != core || ::sched_getaffinity(0, sizeof allowed, &allowed) < 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (::sched_setaffinity(0, sizeof others, &others) == 0) ::sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace

// Any exit works off the backoff. A program that makes its calls in short runs would never do so in one run.
bool Mailbox::is_due_after(unsigned quick_exits) {
  return ++exits_asleep_ > backoff_ && quick_exits >= (address_ ? kCostOfWaking : kCostOfStarting);
}

void Mailbox::wake(Process& process, GuestAddress address, Clock::duration exit_cost) {
  exit_cost_ = exit_cost;
  wakers_core_ = ::sched_getcpu();
  closed_ = false;
  exits_asleep_ = 0;
  if (address_.exchange(address) != 0) return rouse();
  awake_ = 1;
  if (Thread::start_server(process, [this](Thread& server) { run(server); })) return;
  address_ = awake_ = 0;
  backoff_ = kLongestBackoff;
}

void Mailbox::rouse() {
  if (!awake_.exchange(1)) wake_waiters(&awake_);
}

void Mailbox::await_sleep() {
  const timespec longest{0, 2'000'000};
  blocking_host_call(SYS_futex, &awake_, FUTEX_WAIT_PRIVATE, 1, &longest).ignore_error();
}

void Mailbox::run(Thread& server) {
  server_id_ = server.id();
  while (true) {
    leave_core(wakers_core_);
    // It opens only now that it has a core. While it has none, calls go by exits as if it slept.
    if (set_open(true)) poll(server);
    awake_ = 0;
    wake_waiters(&awake_);
    while (!awake_) host_call(SYS_futex, &awake_, FUTEX_WAIT_PRIVATE, 0, nullptr).ignore_error();
  }
}

bool Mailbox::set_open(bool open) {
  const ProcessLock lock;
  const bool stays_open = open || syscall_path == SyscallPath::kMailbox;
  return !closed_ && GuestPtr<std::uint32_t>{address_ + CORDON_MAILBOX_OPEN}.write(stays_open);
}

void Mailbox::close() {
  if (address_) GuestMemory::zero(address_ + CORDON_MAILBOX_OPEN, sizeof(std::uint32_t));
  closed_ = true;
}

bool Mailbox::has_post() const {
  const Result<long> status = GuestPtr<long>{address_ + CORDON_MAILBOX_STATUS}.read();
  return status && *status == CORDON_POSTED;
}

void Mailbox::back_off() { backoff_ = std::min(2 * backoff_ + kCostOfWaking, kLongestBackoff); }

// Polling takes no more processor time than the exits that it spares would have. So it stops soon after the
// last call, and gives way where the guest's thread has no core to run on beside this one.
void Mailbox::poll(Thread& server) {
  const Clock::duration earned = exit_cost_;
  Clock::time_point deadline = Clock::now() + kFirstCredit * earned;
  unsigned served = 0;
  while (!closed_) {
    const Clock::time_point now = Clock::now();
    if (has_post() && serve(server)) {
      ++served;
      deadline = Clock::now() + std::clamp(deadline - now + earned, earned, kMostCredit * earned);
    } else if (now > deadline) {
      break;
    }
    x86::relax();
  }
  if (!set_open(false)) return;
  if (served < kCostOfWaking) return back_off();
  backoff_ = backoff_ / 4;
}

// False if the call is left to the guest's own thread.
bool Mailbox::serve(Thread& server) {
  cell.shares->throttle.wait_for_turn();
  // Cleared first, so that the kick of a thread that sees this one serving is never lost.
  needs_attention = false;
  activity_ = kServing;
  // The caller may have given up, and close() may have been called, since the post was seen.
  const bool taken = !closed_ && swap_status(address_, CORDON_TAKEN) == CORDON_POSTED;
  const long result = taken ? answer(server, address_) : CORDON_HANDED_BACK;
  if (taken) result_ = result;
  if (activity_.exchange(kIdle) == kAwaited) wake_waiters(&activity_);
  return result != CORDON_HANDED_BACK;
}

long Mailbox::answer(Thread& server, GuestAddress address) {
  const Result<PostedCall> posted = GuestPtr<PostedCall>{address + CORDON_MAILBOX_NUMBER}.read();
  if (!posted) return CORDON_HANDED_BACK;
  const auto& [number, flags, arguments] = *posted;
  // As after an exit, what the guest has printed goes first.
  server.process().output.drain();
  std::optional<Outcome> outcome = serve_call(server, number, arguments);
  if (std::exchange(call_needs_its_own_thread, false)) outcome.reset();
  const long result = outcome ? return_value(*outcome) : CORDON_HANDED_BACK;
  if (outcome && !(flags & CORDON_JUMPED_FLAG)) {
    if (const Result<GuestAddress> way_back =
            GuestPtr<GuestAddress>{address + CORDON_MAILBOX_WAY_BACK}.read())
      server.process().hot_sites.note_call(number, *way_back);
  }
  const bool for_guest = result > CORDON_POSTED && !was_interrupted(result);
  GuestPtr<long>{address + CORDON_MAILBOX_STATUS}
      .write(for_guest ? result : CORDON_HANDED_BACK)
      .ignore_error();
  return result;
}

Outcome Mailbox::await_idle(const std::atomic<bool>& cancel) {
  const Arguments wait{reinterpret_cast<std::uintptr_t>(&activity_), FUTEX_WAIT_PRIVATE, kAwaited};
  while (true) {
    Activity seen = kServing;
    if (!activity_.compare_exchange_strong(seen, kAwaited) && seen == kIdle) return 0;
    const Outcome waited = make_host_call(SYS_futex, wait, cancel);
    if (cancel && was_interrupted(-waited.error())) return waited;
  }
}

void Mailbox::interrupt() {
  if (activity_ == kIdle) return;
  kick(server_id_);
  await_idle(std::atomic<bool>(false)).ignore_error();
}

// A tick must not cut a long transfer short, so only a signal or an order interrupts the server. The wait
// then ends as the call itself would have: in a restart or in EINTR, by the handler's SA_RESTART.
long Mailbox::await_result(Thread& caller) {
  Outcome waited = Errno{kRestart};
  bool had_attention = false;
  do {
    had_attention |= needs_attention.exchange(false);
    if (caller.has_caught_signal() || caller.process().has_order_for(caller)) break;
    waited = await_idle(needs_attention);
  } while (!waited);
  if (had_attention) needs_attention = true;
  interrupt();
  const long result = result_;
  if (!was_interrupted(result)) return result;
  return waited ? CORDON_HANDED_BACK : -waited.error();
}

std::optional<Outcome> Mailbox::collect(Thread& caller) {
  if (!address_) return std::nullopt;
  while (syscall_path == SyscallPath::kMailbox && !closed_ && has_post()) {
    rouse();
    ::sched_yield();
  }
  const bool taken = swap_status(address_, CORDON_HANDED_BACK) != CORDON_POSTED;
  const long result = taken ? await_result(caller) : CORDON_HANDED_BACK;
  // Its thread has lost its core.
  if (!taken && set_open(false)) back_off();
  GuestMemory::zero(address_ + CORDON_MAILBOX_CLAIMED, sizeof(std::uint32_t));
  return result == CORDON_HANDED_BACK ? std::nullopt : std::optional(outcome_of(result));
}

}  // namespace cordon::vmm
