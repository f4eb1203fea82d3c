// Asio's waits as owned objects. Destroying one, even from its own callback, ends its callbacks at once; Asio
// itself may still deliver a completion that is already queued.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace boost::asio {
class io_context;
}

namespace cordon {

using Clock = std::chrono::steady_clock;
using IoContext = boost::asio::io_context;

// Runs `work` in a later turn of the loop. Any thread may call this.
void defer(IoContext& io, std::function<void()> work);

// Calls back for as long as a borrowed descriptor is ready. Destroy it before closing the descriptor.
class Watch {
 public:
  enum class For { kReading, kWriting };

  Watch(IoContext& io, int fd, For what, std::function<void()> ready);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Alarm {
 public:
  explicit Alarm(IoContext& io) : io_(io) {}
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() { cancel(); }

  // Replaces any earlier setting.
  void set(Clock::duration delay, std::function<void()> ring);
  void cancel();
  bool is_set() const { return state_ != nullptr; }

 private:
  struct State;
  IoContext& io_;
  std::shared_ptr<State> state_;
};

}  // namespace cordon
