#pragma once

#include <atomic>
#include <chrono>

#include "vmm/linux/guest_types.hpp"

namespace cordon::vmm {

class Process;
class Thread;

// How the calls that suit a mailbox reach the cell. The last two are for tests and benchmarks.
enum class SyscallPath { kFastest, kExits, kMailbox };
inline SyscallPath syscall_path = SyscallPath::kFastest;

// One mailbox in guest memory, and the host thread that serves it. The guest can write anything there at any
// time, so a request is copied once, and all that the cell relies on is kept here.
class Mailbox {
 public:
  using Clock = std::chrono::steady_clock;

  bool is_awake() const { return awake_ != 0; }
  // For each exit that it sleeps through, the last of `quick_exits` in a run. While waking it does not pay,
  // more and more pass first. With ProcessLock held.
  bool is_due_after(unsigned quick_exits);

  // Starts its thread if need be. Each call that it serves buys it `exit_cost` of polling. With ProcessLock
  // held.
  void wake(Process& process, GuestAddress address, Clock::duration exit_cost);
  // Waits a short while for it to stop polling.
  void await_sleep();
  // No guest thread starts a call here until it is next woken. With ProcessLock held.
  void close();
  // Returns once no call is being served.
  void interrupt();

  // For a guest thread that posted a call and then left the guest without its result. Nothing if the call has
  // had no effect.
  std::optional<Outcome> collect(Thread& caller);

  // Makes the call that is posted at `address`, and leaves its result there. Returns that result.
  static long answer(Thread& server, GuestAddress address);

 private:
  enum Activity : std::uint32_t { kIdle, kServing, kAwaited };

  [[noreturn]] void run(Thread& server);
  bool set_open(bool open);
  bool has_post() const;
  void poll(Thread& server);
  bool serve(Thread& server);
  void rouse();
  void back_off();
  Outcome await_idle(const std::atomic<bool>& cancel);
  long await_result(Thread& caller);

  std::atomic<GuestAddress> address_ = 0;  // 0 until it has a thread
  std::atomic<Clock::duration> exit_cost_{};
  std::atomic<pid_t> server_id_ = 0;
  std::atomic<int> wakers_core_ = -1;
  std::atomic<std::uint32_t> awake_ = 0;
  std::atomic<bool> closed_ = false;
  std::atomic<Activity> activity_ = kIdle;
  std::atomic<long> result_ = 0;  // of the last call that it took
  std::atomic<unsigned> backoff_ = 0;
  unsigned exits_asleep_ = 0;
};

}  // namespace cordon::vmm
