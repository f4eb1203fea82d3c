#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/fd.hpp"
#include "userspace/egress/broker.hpp"

namespace cordon::egress {

// One tunnel or one request, as the audit log will show it. It holds no header, query or body.
struct Exchange {
  std::string target;
  std::string rule;
  std::string protocol;  // tcp, tls, http, https, h2c or h2
  std::string address;
  bool proxied = false;
  std::string method;
  std::string path;
  unsigned status = 0;
  std::string secret;  // the names of the headers that were added
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::string error;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
};

// Carries what an action's connection threads report to the controller's thread.
class Outbox {
 public:
  // An exchange under way. It is reported when this goes, or when the action ends, whichever is first.
  class Entry {
   public:
    // Throws NetworkError once the action has ended, so that nothing starts unrecorded.
    Entry(Outbox& outbox, Exchange exchange);
    Entry(const Entry&) = delete;
    ~Entry();

    template <typename Change>
    void update(const Change& change) {
      const std::lock_guard lock(outbox_.mutex_);
      change(exchange_);
    }

    // Nothing came of it, or another record says what did.
    void withdraw();

   private:
    Outbox& outbox_;
    Exchange exchange_;
  };

  // `wake` is called, on any thread, when deliver() has work.
  explicit Outbox(std::function<void()> wake);

  // For connection threads.
  void report(Violation violation);
  int ended() const { return ended_.get(); }

  // For the controller's thread.
  void deliver(const Observer& observer, const policy::Policy& policy);
  void close();

 private:
  using Event = std::variant<Violation, Exchange>;
  void queue(Event event);

  std::function<void()> wake_;
  Fd ended_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::vector<Event> events_;
  std::set<const Exchange*> open_;
  bool closed_ = false;
};

Violation network_violation(std::string operation, std::string target, std::string rule,
                            std::string reason = {});

}  // namespace cordon::egress
