#pragma once

#include <functional>
#include <future>
#include <memory>

#include "userspace/common/loop.hpp"

namespace cordon {

// A thread, started on first use, for work that would hold up the loop. It takes its jobs in order.
class Worker {
 public:
  // Unless the loop is shared, nothing waits behind slow work, and compute() does it at once.
  explicit Worker(IoContext& io, bool loop_is_shared = true) : io_(io), loop_is_shared_(loop_is_shared) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  // Waits for the queued work, and drops what was to follow it.
  ~Worker();

  // Runs `work`, which must not throw, on the thread, and after it `then` on the loop.
  void run(std::function<void()> work, std::function<void()> then = {});

  // `then` runs on the loop, and gets a function that returns what `work` returned, or throws what it threw.
  template <typename Work, typename Then>
  void compute(Work work, Then then) {
    if (!loop_is_shared_) return then(work);
    const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
    run([task] { (*task)(); },
        [task, then = std::move(then)]() mutable { then([&] { return task->get_future().get(); }); });
  }

  // The same, but quick work is done at once, since it would take longer to wake the thread.
  template <typename Work, typename Then>
  void compute_if(bool is_slow, Work work, Then then) {
    is_slow ? compute(std::move(work), std::move(then)) : then(work);
  }

  // The same, for work that reads or writes `bytes` of a message.
  template <typename Work, typename Then>
  void process(std::size_t bytes, Work work, Then then) {
    if (!is_large(bytes)) return then(work);
    backlog_bytes_ += bytes;
    compute(std::move(work), [this, bytes, then = std::move(then)](auto&& outcome) mutable {
      backlog_bytes_ -= bytes;
      then(outcome);
    });
  }

  static bool is_large(std::size_t bytes) { return bytes > kMostBytesOnTheLoop; }
  // So many bytes wait for the thread that no more requests should be taken.
  bool is_swamped() const { return backlog_bytes_ > kMostBacklogBytes; }

 private:
  static constexpr std::size_t kMostBytesOnTheLoop = 64 << 10;
  static constexpr std::size_t kMostBacklogBytes = 512 << 20;
  struct State;

  IoContext& io_;
  bool loop_is_shared_;
  std::shared_ptr<State> state_;
  std::size_t backlog_bytes_ = 0;
};

}  // namespace cordon
