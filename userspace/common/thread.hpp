#pragma once

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>

namespace cordon {

// A thread that takes no signals: they are the controller's, and SIGPIPE would end it.
inline std::jthread start_thread(std::function<void(std::stop_token)> work) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::jthread thread(std::move(work));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

// Sleeps for `duration`. Returns false, at once, if a stop is requested.
inline bool pause_for(std::chrono::milliseconds duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, duration, [&] { return stop.stop_requested(); });
}

}  // namespace cordon
