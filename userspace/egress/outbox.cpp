#include "userspace/egress/outbox.hpp"

#include <sys/eventfd.h>

#include "userspace/audit/entry.hpp"
#include "userspace/egress/stream.hpp"

#include "userspace/policy/citation.hpp"

namespace cordon::egress {
namespace {

// An action that is this far ahead of the log waits for it.
constexpr std::size_t kMaxUndelivered = 1024;

audit::Entry exchange_entry(const Exchange& exchange, const policy::Policy& policy) {
  const auto [reason, owner] = policy::cite(policy, {.rule = exchange.rule});
  using enum audit::Field;
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - exchange.began;
  return audit::EgressEntry()
      .set(kOperation, exchange.method.empty() ? "connect" : "request")
      .set(kTarget, exchange.target)
      .set(kRule, exchange.rule)
      .set(kRuleReason, reason)
      .set(kRuleOwner, owner)
      .set(kProtocol, exchange.protocol)
      .set(kAddress, exchange.address)
      .set(kProxied, exchange.proxied)
      .set(kMethod, exchange.method)
      .set(kPath, exchange.path)
      .set(kHttpStatus, exchange.status)
      .set(kSecret, exchange.secret)
      .set(kBytesSent, exchange.bytes_sent)
      .set(kBytesReceived, exchange.bytes_received)
      .set(kDurationMs, taken.count())
      .set(kError, exchange.error);
}

}  // namespace

Outbox::Entry::Entry(Outbox& outbox, Exchange exchange) : outbox_(outbox), exchange_(std::move(exchange)) {
  std::unique_lock lock(outbox_.mutex_);
  outbox_.has_room_.wait(lock,
                         [this] { return outbox_.closed_ || outbox_.events_.size() < kMaxUndelivered; });
  if (outbox_.closed_) throw NetworkError(ECANCELED, "the action has ended");
  outbox_.open_.insert(&exchange_);
}

Outbox::Entry::~Entry() {
  const std::lock_guard lock(outbox_.mutex_);
  if (outbox_.open_.erase(&exchange_)) outbox_.queue(std::move(exchange_));
}

void Outbox::Entry::withdraw() {
  const std::lock_guard lock(outbox_.mutex_);
  outbox_.open_.erase(&exchange_);
}

Outbox::Outbox(std::function<void()> wake)
    : wake_(std::move(wake)), ended_(check(eventfd(0, EFD_CLOEXEC), "make an event descriptor")) {}

void Outbox::queue(Event event) {
  if (closed_) return;
  events_.push_back(std::move(event));
  if (events_.size() == 1) wake_();
}

void Outbox::report(Violation violation) {
  const std::lock_guard lock(mutex_);
  queue(std::move(violation));
}

void Outbox::deliver(const Observer& observer, const policy::Policy& policy) {
  std::vector<Event> events;
  {
    const std::lock_guard lock(mutex_);
    events.swap(events_);
  }
  has_room_.notify_all();
  for (Event& event : events) {
    if (auto* violation = std::get_if<Violation>(&event)) {
      observer.violation(std::move(*violation));
    } else {
      observer.record(exchange_entry(std::get<Exchange>(event), policy));
    }
  }
}

void Outbox::close() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(closed_, true)) return;
  for (const Exchange* exchange : open_) events_.emplace_back(*exchange);
  eventfd_write(ended_.get(), 1);
  has_room_.notify_all();
}

Violation network_violation(std::string operation, std::string target, std::string rule, std::string reason) {
  return {.kind = "network",
          .operation = std::move(operation),
          .target = std::move(target),
          .rule = std::move(rule),
          .enforcer = "broker",
          .reason = std::move(reason)};
}

}  // namespace cordon::egress
