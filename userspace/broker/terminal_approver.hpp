#pragma once

#include <memory>

#include "userspace/broker/session.hpp"

namespace cordon::broker {

// Asks on the controlling terminal, one question at a time. Without a terminal the answer is no. It opens
// nothing until it is asked.
std::shared_ptr<Approver> make_terminal_approver(boost::asio::io_context& io);

// The question for a person: the tool, its arguments, the line and the rule, safe to display.
std::string approval_question(const ToolCall& call, const std::string& rule);

}  // namespace cordon::broker
