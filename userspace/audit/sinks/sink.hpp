#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <string>
#include <thread>

#include "userspace/audit/config.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/audit/sinks/sender.hpp"

namespace cordon::audit {

// What a running sink tells the metrics.
struct SinkStatus {
  SinkState state;
  // Since this process started.
  std::uint64_t sent = 0;
  std::uint64_t set_aside = 0;
  std::uint64_t failures = 0;
};

// How long the oldest record past `delivered` has waited; zero if there is none. Throws Error.
std::chrono::duration<double> backlog_age(const Store& store, const Position& delivered);

// Follows the log from a saved position and delivers each record at least once, on a thread of its own.
class Sink {
 public:
  // How long a shutdown waits for the sinks to finish.
  static constexpr std::chrono::seconds kLastEffort{3};

  // `replaced` is a stopped sink of the same name. This one goes on from its position, once it has ended.
  Sink(Log& log, SinkConfig config, std::unique_ptr<Sink> replaced = nullptr);
  ~Sink();

  // From now on the thread ends at the end of the log, or at the first failure.
  void finish() { finishing_.request_stop(); }
  // Gives up what is in flight, which the next sink of this name sends again. It does not wait.
  void stop();
  bool has_ended() const { return done_.wait_for(std::chrono::seconds(0)) == std::future_status::ready; }
  void wait_until(std::chrono::steady_clock::time_point deadline) const { done_.wait_until(deadline); }

  const std::string& name() const { return config_.name; }
  const SinkConfig& config() const { return config_; }
  SinkStatus status() const;

 private:
  void run(const std::stop_token& stop);
  void pump(const std::stop_token& stop);
  void report_cut(const Position& sent);
  void report_missed(std::uint64_t after, std::uint64_t next);
  void report_deleted_set_aside();
  void save(bool now);
  // Returns false if it is time to give up.
  bool wait_out(const std::string& error, std::chrono::milliseconds pause);

  Log& log_;
  const SinkConfig config_;
  const Store store_;
  const SinkFiles files_;
  std::unique_ptr<Sink> replaced_;
  Fd claim_;
  Backoff backoff_;
  std::string reported_cut_;  // the id of the record
  std::uint64_t missed_through_ = 0;
  std::optional<std::uint64_t> oldest_segment_;  // when the set-aside list was last checked
  std::chrono::steady_clock::time_point next_deletion_check_;
  SinkState saved_;
  std::chrono::steady_clock::time_point saved_at_;

  mutable std::mutex mutex_;
  SinkStatus status_;  // written by the thread alone, under the mutex

  std::atomic<bool> stopped_ = false;
  std::stop_source finishing_;
  std::promise<void> ended_;
  std::future<void> done_ = ended_.get_future();
  std::jthread thread_;
};

}  // namespace cordon::audit
