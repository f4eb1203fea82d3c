// The caller's terminal: the keys that go to an action's own, and approvals between its input and output.
#pragma once

#include <memory>
#include <shared_mutex>

#include "userspace/broker/tool.hpp"
#include "userspace/common/loop.hpp"
#include "vmm/channel/messages.hpp"

namespace cordon::cli {

// Hold this while reading the action's input or writing its output. It waits out a question, so the action
// can neither take the answer nor draw over the question.
std::shared_lock<std::shared_mutex> between_questions();

// That of the terminal on stdin or stdout, or else 24 by 80.
vmm::TerminalSize terminal_size();

// While this lasts, a terminal on stdin passes on each key as it is typed, Ctrl-C included, and echoes
// nothing.
class RawInput {
 public:
  RawInput();
  RawInput(const RawInput&) = delete;
  ~RawInput();
};

// Asks one question at a time on the controlling terminal. Null unless stdin or stderr is a terminal.
std::shared_ptr<broker::Approver> make_terminal_approver(IoContext& io);

}  // namespace cordon::cli
