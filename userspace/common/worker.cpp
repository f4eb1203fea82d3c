#include "userspace/common/worker.hpp"

#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace cordon {

struct Worker::State {
  boost::asio::thread_pool thread{1};
};

Worker::~Worker() {
  if (state_) state_->thread.join();
}

void Worker::run(std::function<void()> work, std::function<void()> then) {
  if (!state_) state_ = std::make_shared<State>();
  // Both functions go back to the loop, so that what they hold is released there.
  boost::asio::post(state_->thread, [&io = io_, alive = std::weak_ptr(state_), work = std::move(work),
                                     then = std::move(then)]() mutable {
    work();
    defer(io, [alive, work = std::move(work), then = std::move(then)] {
      if (then && !alive.expired()) then();
    });
  });
}

}  // namespace cordon
