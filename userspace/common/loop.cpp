#include "userspace/common/loop.hpp"

#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace cordon {

namespace asio = boost::asio;

void defer(IoContext& io, std::function<void()> work) { asio::post(io, std::move(work)); }

struct Watch::State {
  State(IoContext& io, int fd, For what, std::function<void()> ready)
      : descriptor(io, fd),
        type(what == For::kReading ? Descriptor::wait_read : Descriptor::wait_write),
        ready(std::move(ready)) {}

  using Descriptor = asio::posix::stream_descriptor;
  Descriptor descriptor;
  Descriptor::wait_type type;
  std::function<void()> ready;

  static void wait(const std::shared_ptr<State>& state) {
    state->descriptor.async_wait(state->type, [state](const boost::system::error_code&) {
      if (state->descriptor.is_open()) state->ready();
      if (state->descriptor.is_open()) wait(state);
    });
  }
};

Watch::Watch(IoContext& io, int fd, For what, std::function<void()> ready)
    : state_(std::make_shared<State>(io, fd, what, std::move(ready))) {
  State::wait(state_);
}

Watch::~Watch() { state_->descriptor.release(); }

struct Alarm::State {
  State(IoContext& io, Clock::duration delay) : timer(io, delay) {}
  asio::steady_timer timer;
};

void Alarm::set(Clock::duration delay, std::function<void()> ring) {
  state_ = std::make_shared<State>(io_, delay);
  state_->timer.async_wait(
      [this, setting = std::weak_ptr(state_), ring = std::move(ring)](const boost::system::error_code&) {
        if (setting.expired()) return;
        state_.reset();
        ring();
      });
}

void Alarm::cancel() { state_.reset(); }

}  // namespace cordon
