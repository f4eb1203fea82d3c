#pragma once

#include <mutex>

namespace cordon::vmm {

// Guards all that the threads of a guest process share. It is never held across a call that blocks. It nests
// by a count of its own because the child of a fork must release it, which a recursive mutex would refuse.
class ProcessLock {
 public:
  ProcessLock() {
    if (depth_++ == 0) mutex_.lock();
  }
  ProcessLock(const ProcessLock&) = delete;
  ~ProcessLock() {
    if (--depth_ == 0) mutex_.unlock();
  }

 private:
  static inline std::mutex mutex_;
  static inline thread_local unsigned depth_ = 0;
};

}  // namespace cordon::vmm
