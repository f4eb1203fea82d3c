// Bounds a kind of task, in memory that a cell's processes share. Any of them may be killed at any moment, so
// nobody has to give a place back: it is free once its task is gone.
#pragma once

#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <span>

namespace cordon::vmm {

using TaskPlace = std::atomic<pid_t>;

// Takes one for the calling thread, which then stores the new task's id there. Null if none is free.
inline TaskPlace* claim_place(std::span<TaskPlace> places, std::size_t first = 0) {
  for (std::size_t i = 0; i < places.size(); ++i) {
    TaskPlace& place = places[(first + i) % places.size()];
    pid_t holder = place;
    if ((holder == 0 || ::kill(holder, 0) < 0) && place.compare_exchange_strong(holder, ::gettid()))
      return &place;
  }
  return nullptr;
}

}  // namespace cordon::vmm
