#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "userspace/common/loop.hpp"

namespace cordon::controller {

// Writes an action's standard input as fast as the action reads it.
class InputFeed {
 public:
  // Without `more`, the input ends after `text`.
  InputFeed(IoContext& io, std::string text, bool more)
      : io_(io), unsent_(std::move(text)), more_(more), has_input_(more || !unsent_.empty()) {}

  // Whether there was ever to be any.
  bool has_input() const { return has_input_; }
  void attach(Fd pipe);
  // As RunningAction::send_input.
  void send(std::string bytes, std::function<void(bool)> sent);
  void close();

 private:
  void write();
  void acknowledge(bool taken);

  IoContext& io_;
  std::string unsent_;
  std::size_t offset_ = 0;
  bool more_;
  bool has_input_;
  std::function<void(bool)> sent_;
  Fd pipe_;
  std::optional<Watch> room_;
};

}  // namespace cordon::controller
