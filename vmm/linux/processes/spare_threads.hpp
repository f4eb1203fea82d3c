// Host threads that hold a vCPU ready for the guest's next thread.
//
// KVM cannot destroy a vCPU, so one whose thread has ended serves another. Before Linux 6.13, a vCPU's first
// run on another thread sleeps for ten milliseconds or more. A spare thread gets that over with beforehand.
#pragma once

#include <sched.h>

#include <functional>
#include <future>
#include <list>

#include "vmm/linux/processes/task_places.hpp"

namespace cordon::vmm {

class Vcpu;

// ProcessLock guards it.
class SpareThreads {
 public:
  using Work = std::function<void(Vcpu&)>;

  // Starts a thread for an idle vCPU. False if the cell has its share of them, or no thread is to be had.
  bool add(Vcpu& vcpu);
  // False unless a thread is ready that is as the caller's own new one would be.
  bool hand_over(Work& work);
  void after_fork() { new (&spares_) std::list<Spare>; }

 private:
  // What a new thread inherits from its creator, and a guest can change.
  struct Scheduling {
    static Scheduling current();
    bool operator==(const Scheduling& other) const;

    cpu_set_t cores;
    int policy, niceness, timer_slack;
  };

  struct Spare {
    Scheduling scheduling = Scheduling::current();
    TaskPlace* place = nullptr;
    std::promise<Work> work;
    std::atomic<bool> is_ready = false;
  };

  std::list<Spare> spares_;
};

}  // namespace cordon::vmm
