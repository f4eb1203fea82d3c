#pragma once

#include <atomic>
#include <cstdint>

#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// Rations what the kernel counts for a whole user, so that one action cannot use up its neighbours' share. An
// action's first few uses may draw on all of such a quota. Later ones are refused once half of it is in use,
// which keeps the other half for modest actions and for what the cells themselves need.
class UserQuota {
 public:
  // Before creating a POSIX timer or queueing a signal. EAGAIN if refused.
  Outcome admit_queued_signal();
  // Before sending descriptors over a socket. ETOOMANYREFS if refused.
  Outcome admit_descriptors(std::size_t count);
  // Before creating an inotify instance. The kernel counts those out of sight, so what is kept for others is
  // a fixed number. EMFILE if refused.
  Outcome admit_watcher();
  // Before adding an inotify watch. Only one that is removed by hand is known to have gone. ENOSPC if
  // refused.
  Outcome admit_watch();
  void release_watch() { --watches_; }

  // In the spawner, before it enters a namespace, since a cell cannot read the host's settings.
  static void learn_limits();

 private:
  std::atomic<std::uint64_t> signals_queued_;
  std::atomic<std::uint64_t> descriptors_sent_;
  std::atomic<std::uint64_t> watchers_made_;
  std::atomic<std::int64_t> watchers_refused_at_;  // in seconds
  std::atomic<std::int64_t> watches_;
};

}  // namespace cordon::vmm
