#pragma once

#include <functional>

#include "base/fd.hpp"
#include "userspace/enforce/kernel_enforcer.hpp"

namespace cordon::enforce {

// A child process in a PID namespace of its own, with none of a cell's jail, so that only the BPF programs
// can refuse it anything. It waits to be bound.
class ConfinedChild {
 public:
  // `body` gives the exit code. If this process has threads, it may make only system calls.
  explicit ConfinedChild(const std::function<int()>& body);
  ConfinedChild(const ConfinedChild&) = delete;
  ConfinedChild& operator=(const ConfinedChild&) = delete;
  ~ConfinedChild();

  CellIdentity identity() const;
  void start();
  // The exit code, or -1 after a signal.
  int wait();

 private:
  pid_t pid_ = -1;
  Fd process_;
  Fd go_;
};

}  // namespace cordon::enforce
