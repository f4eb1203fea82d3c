// System calls without exits. A guest thread posts its call in a mailbox and waits, and a host thread that is
// polling there makes it, through the same table, filter and hooks as after an exit.
#pragma once

#include <array>

#include "vmm/guest/abi.h"
#include "vmm/linux/mailbox/mailbox.hpp"

namespace cordon::vmm {

// A process's mailboxes, and when they are open. Any of its threads may use any that is free.
class Mailboxes {
 public:
  using Clock = Mailbox::Clock;

  // While one exists, no call is posted.
  class Pause {
   public:
    explicit Pause(Mailboxes& mailboxes);
    Pause(const Pause&) = delete;
    ~Pause();

   private:
    Mailboxes& mailboxes_;
  };

  explicit Mailboxes(Process& process) : process_(process) {}

  // After a call that the current thread made by an exit. `in_guest` is the time since it last entered.
  void note_exit(std::uint32_t number, Clock::duration in_guest);
  std::optional<Outcome> collect(unsigned index, Thread& caller) {
    return mailboxes_.at(index).collect(caller);
  }

  // Before the only thread replaces, saves or ends the process: returns once no call is being served.
  void stop();
  void after_fork();

 private:
  GuestAddress address_of(std::size_t index) const;
  Mailbox* wake_or_choose_wait();
  void close_all();

  Process& process_;
  std::array<Mailbox, CORDON_MAILBOX_COUNT> mailboxes_;
  // ProcessLock guards the rest.
  std::array<const Thread*, CORDON_MAILBOX_COUNT> woken_by_{};
  unsigned pauses_ = 0;
  Clock::duration exit_cost_ = std::chrono::microseconds(100);  // the least seen
};

}  // namespace cordon::vmm
