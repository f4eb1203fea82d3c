// Which action of a session a thread acts for. A new thread or process acts for the one that its creator did,
// and no guest can choose another.
//
// A process other than the interpreter belongs to one action, whose channel is its Cell::channel. In the
// interpreter each thread has a Turn, and standard streams are those of the thread that uses them.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "vmm/linux/files/descriptors.hpp"

namespace cordon::vmm {

// An action in the interpreter, for as long as one of its threads runs.
struct Turn {
  const FileRef& stream(int number) {
    if (number == 0) used_input = true;
    return streams.at(number);
  }

  std::uint32_t action = 0;
  Fd channel;
  std::array<FileRef, 3> streams;
  std::atomic<bool> used_input = false;
  std::atomic<int> threads_in_guest = 0;
};

// Null outside a session's interpreter.
inline thread_local std::shared_ptr<Turn> current_turn;

// Set when a mailbox's thread meets a standard stream, since it cannot tell whose that is. Some calls, such
// as poll, do not pass the error on.
inline thread_local bool call_needs_its_own_thread = false;

// The action that this thread acts for, or 0 outside a session.
std::uint32_t current_action();
// Whether this process is a session's interpreter.
bool runs_many_actions();
// A thread that is making a call of its own is not waiting for one in a mailbox.
void note_in_guest(bool is_in_guest);
// For a mailbox's thread in the interpreter: whose call it must be making. Null if that could be either of
// two.
std::shared_ptr<Turn> only_turn_in_guest();
// Makes the calling thread act for `turn`, or with null for the session itself.
void act_for(std::shared_ptr<Turn> turn);
// Makes this new process, which has one thread, belong to `action`.
void belong_to(std::uint32_t action);
// In the child of a fork, before it closes what is not its own.
void inherit_action(DescriptorTable& descriptors);

}  // namespace cordon::vmm
