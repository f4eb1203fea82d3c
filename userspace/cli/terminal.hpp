// Approvals at the terminal that an action's input and output also use.
#pragma once

#include <memory>
#include <shared_mutex>

#include "userspace/broker/tool.hpp"
#include "userspace/common/loop.hpp"

namespace cordon::cli {

// Hold this while reading the action's input or writing its output. It waits out a question, so the action
// can neither take the answer nor draw over the question.
std::shared_lock<std::shared_mutex> between_questions();

// Asks one question at a time on the controlling terminal. Null unless stdin or stderr is a terminal.
std::shared_ptr<broker::Approver> make_terminal_approver(IoContext& io);

}  // namespace cordon::cli
