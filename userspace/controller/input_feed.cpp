#include "userspace/controller/input_feed.hpp"

#include <cerrno>

namespace cordon::controller {

void InputFeed::attach(Fd pipe) {
  pipe_ = std::move(pipe);
  write();
}

void InputFeed::send(std::string bytes, std::function<void(bool)> sent) {
  if (!more_ || sent_) return defer(io_, [sent = std::move(sent)] { sent(false); });
  more_ = !bytes.empty();
  unsent_ += bytes;
  sent_ = std::move(sent);
  if (pipe_) write();
}

void InputFeed::write() {
  while (offset_ < unsent_.size()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::write(pipe_.get(), &unsent_[offset_], unsent_.size() - offset_));
    if (count >= 0) {
      offset_ += count;
      continue;
    }
    if (errno != EAGAIN) return close();
    if (!room_) room_.emplace(io_, pipe_.get(), Watch::For::kWriting, [this] { write(); });
    return;
  }
  unsent_.clear();
  offset_ = 0;
  room_.reset();
  acknowledge(true);
  if (!more_) close();
}

void InputFeed::close() {
  more_ = false;
  room_.reset();
  pipe_.reset();
  acknowledge(false);
}

void InputFeed::acknowledge(bool taken) {
  if (sent_) defer(io_, [sent = std::exchange(sent_, {}), taken] { sent(taken); });
}

}  // namespace cordon::controller
