#include "vmm/linux/processes/spare_threads.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>

#include <thread>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/signals.hpp"
#include "vmm/x86/vcpu.hpp"

namespace cordon::vmm {

SpareThreads::Scheduling SpareThreads::Scheduling::current() {
  Scheduling own{.policy = ::sched_getscheduler(0),
                 .niceness = ::getpriority(PRIO_PROCESS, 0),
                 .timer_slack = ::prctl(PR_GET_TIMERSLACK, 0, 0, 0, 0)};
  ::sched_getaffinity(0, sizeof own.cores, &own.cores);
  return own;
}

bool SpareThreads::Scheduling::operator==(const Scheduling& other) const {
  return CPU_EQUAL(&cores, &other.cores) && policy == other.policy && niceness == other.niceness &&
         timer_slack == other.timer_slack;
}

bool SpareThreads::add(Vcpu& vcpu) try {
  TaskPlace* const place = claim_place(cell.usage->spare_threads);
  if (!place) return false;
  std::list<Spare> added(1);
  Spare& spare = added.front();
  spare.place = place;
  // Not even the signals that a guest's thread always catches may go to one that runs no guest.
  block_host_signals(~SignalSet{0});
  std::thread([&vcpu, &is_ready = spare.is_ready, work = spare.work.get_future()]() mutable {
    vcpu.move_to_this_thread();
    is_ready = true;
    const Work given = work.get();
    block_host_signals();
    given(vcpu);
  }).detach();
  *place = ::getpid();
  spares_.splice(spares_.end(), added);
  return true;
} catch (const std::system_error&) {
  return false;
}

bool SpareThreads::hand_over(Work& work) {
  if (spares_.empty()) return false;
  const auto spare = std::ranges::find_if(spares_, [wanted = Scheduling::current()](const Spare& candidate) {
    return candidate.is_ready && candidate.scheduling == wanted;
  });
  if (spare == spares_.end()) return false;
  spare->work.set_value(std::move(work));
  *spare->place = 0;
  spares_.erase(spare);
  return true;
}

}  // namespace cordon::vmm
