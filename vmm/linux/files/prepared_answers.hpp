// The cell's side of struct cordon_answers. After a call on a file, a program's next few calls are easy to
// foresee: `fstat` follows `open`, and `close` the last `read`. The cell offers the true answers along with
// the result, and the stub gives them without an exit.
//
// An offer holds only what the guest may have anyway, and concerns one descriptor. The program cannot tell,
// because whatever it has taken is applied to the host's file before any other call is made.
#pragma once

#include <optional>

#include "vmm/guest/abi.h"
#include "vmm/linux/files/descriptors.hpp"
#include "vmm/linux/processes/signals.hpp"

namespace cordon::vmm {

// Owns the one offer that a process has standing.
class PreparedAnswers {
 public:
  // While one exists, no offer is made.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    ~Pause();
  };

  void after_open(GuestFd fd, const FileRef& file, const struct stat& status);
  void after_read(GuestFd fd, const FileRef& file, std::size_t wanted, std::size_t count);
  void after_write(GuestFd fd, const FileRef& file);

  // Any call may change a file, so an offer about one ends when any thread leaves the guest or comes back.
  // What waits in a socket stays true, so that offer lasts until a call uses the socket.
  void after_exit();
  void before_entry();
  void before_use(const OpenFile* file);

  void after_getpid(pid_t id);
  // Before this memory comes to serve another process too.
  void before_cloning();

  // For a new program, and whenever the guest sets an action.
  static void tell_untouched_signals(const SignalActions& actions);
  static void touch_signal(int signal);

  // Through shared memory, a process can learn without an exit that a file has changed.
  void note_shared_memory() { shares_memory_ = true; }
  void before_exec();
  void after_fork() { pauses_ = 0; }

 private:
  struct Offer {
    bool is_socket() const { return terms.kinds & CORDON_ANSWER_RECEIVE; }

    FileRef file;
    cordon_offer terms{};
    const void* maker = nullptr;
    std::uint32_t applied = 0;  // of the bytes taken
  };

  bool may_offer(GuestFd fd, const FileRef& file) const;
  void publish(GuestFd fd, const FileRef& file, cordon_offer terms);
  void withdraw();
  static void apply(Offer& offer, std::uint64_t state);

  std::optional<Offer> offer_;
  std::uint32_t offers_made_ = 0;
  // The offer that the call in progress ended, which tells how far to read ahead.
  const OpenFile* ended_file_ = nullptr;
  std::uint32_t ended_taken_ = 0;
  std::atomic<unsigned> pauses_ = 0;
  std::atomic<bool> shares_memory_ = false;
};

}  // namespace cordon::vmm
