// Notes in the journal (vmm/channel/journal.hpp) what an action does to the host: the programs that it
// starts, the files that it changes and the addresses that it reaches.
#pragma once

#include <memory>
#include <optional>

#include "vmm/linux/access/decision.hpp"

namespace cordon::vmm {

struct Turn;

// In process 1, before it forks. Returns the controller's descriptor. Throws Error.
Fd open_journal();

// A call whose beginning is on record, and whose end is still to come.
struct BegunCall {
  std::uint64_t number = 0;  // 0 for none
  bool went_by_message = false;
};

// Surrounds one call that has an effect.
class Effect {
 public:
  // Empty on a mailbox's thread that cannot tell which action of a session has made the call.
  static std::optional<Effect> begin(const Decision& decision);
  void end(const Outcome& outcome);

 private:
  BegunCall call_;
  const OpenFile* connecting_ = nullptr;
  std::shared_ptr<Turn> turn_;
};

// `paths` holds any scripts and then the program that runs them.
void note_program_start(const std::vector<std::string>& paths, const std::vector<std::string>& argv);

// A connect that does not block has its outcome later. This holds it for the socket until that is known.
class PendingConnect {
 public:
  PendingConnect() = default;
  PendingConnect(const PendingConnect&) = delete;
  // The socket is still open.
  ~PendingConnect() { settle(0); }

  bool is_open() const;
  // Given the socket's SO_ERROR. Without an error, it does nothing until the peer has answered.
  void settle(int error);

 private:
  friend Effect;
  BegunCall call_;
  int socket_ = -1;
};

}  // namespace cordon::vmm
