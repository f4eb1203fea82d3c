#include "userspace/controller/expiry.hpp"

#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "userspace/policy/citation.hpp"
#include "userspace/policy/layer.hpp"
#include "userspace/policy/review/diff.hpp"

namespace cordon::controller {
namespace {

// After this long, what remains is ended without asking whether it has lost anything.
constexpr std::chrono::seconds kLongestSweep{1};
// A job's time runs from its release, which may have to wait for the log.
constexpr std::chrono::seconds kLongestStart{10};

// The latest that has passed, since any earlier one was found to make no difference. Empty if there is none.
std::string latest_expiry(const policy::Policy& policy, Time today) {
  Time latest = Time::min();
  std::string text;
  for (const auto& layer : policy.layers()) {
    if (layer->role == policy::Role::kTrial) continue;
    for (const auto& [time, at] : layer->expiries()) {
      if (time > today || time <= latest) continue;
      latest = time;
      text = policy::expired_text(*layer, at);
    }
  }
  return text;
}

bool keeps_access_at(const Confinement& held, Time time) try {
  if (const auto known = held.keeps_access_at.find(time); known != held.keeps_access_at.end())
    return known->second;
  const policy::Policy& policy = *held.compiled->policy;
  const auto later = policy.on({policy.occasion().uid, policy.occasion().account, time});
  return held.keeps_access_at[time] = policy::keeps_access(*held.compiled, later);
} catch (const Error&) {
  return false;
}

}  // namespace

std::optional<AccessLoss> first_loss(const Confinement& held, std::chrono::milliseconds lifetime) {
  const policy::Policy& policy = *held.compiled->policy;
  const std::optional<Time> next = policy.next_expiry();
  if (!next) return std::nullopt;
  const Time last = now() + kLongestStart + lifetime;
  if (*next > last) return std::nullopt;
  std::vector<Time> times;
  for (const auto& layer : policy.layers()) {
    if (layer->role == policy::Role::kTrial) continue;
    for (const auto& [time, at] : layer->expiries())
      if (time >= *next && time <= last) times.push_back(time);
  }
  std::ranges::sort(times);
  // What an expiry takes away never comes back.
  const auto first = std::ranges::partition_point(times, [&](Time at) { return keeps_access_at(held, at); });
  if (first == times.end()) return std::nullopt;
  return AccessLoss{*first, latest_expiry(policy, *first)};
}

// An Alarm would not do: it stands still while the machine sleeps, and ignores a clock that is set.
void ExpiryWatch::watch(const policy::Policy& policy) {
  const std::optional<Time> time = policy.next_expiry();
  if (!time || (due_ && *due_ <= *time)) return;
  if (!rung_) {
    timer_.reset(
        check(::timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK), "time a grant's expiry"));
    rung_.emplace(io_, timer_.get(), Watch::For::kReading, [this] {
      std::uint64_t rings = 0;
      if (::read(timer_.get(), &rings, sizeof rings) > 0) sweep();
    });
  }
  const auto micros = time->time_since_epoch().count();
  const itimerspec setting{.it_value = {micros / 1'000'000, micros % 1'000'000 * 1000}};
  check(::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr), "time a grant's expiry");
  due_ = time;
}

void ExpiryWatch::catch_up() {
  if (due_ && *due_ <= now()) sweep();
}

void ExpiryWatch::sweep() {
  due_.reset();
  const Clock::time_point deadline = Clock::now() + kLongestSweep;
  std::map<const policy::Compiled*, std::optional<std::string>> verdicts;
  for (const Holder& holder : holders_()) {
    const auto [verdict, is_new] = verdicts.try_emplace(holder.compiled.get());
    if (is_new) verdict->second = judge(*holder.compiled, Clock::now() < deadline);
    if (const std::optional<std::string>& why = verdict->second) holder.end(*why);
  }
}

// Why its holders must end, if they must. One team's exception in a shared ceiling ends no other team's work.
std::optional<std::string> ExpiryWatch::judge(const policy::Compiled& held, bool may_take_time) try {
  const policy::Policy& policy = *held.policy;
  const auto today =
      policy.is_outdated() ? policy.on({policy.occasion().uid, policy.occasion().account}) : held.policy;
  std::string why = latest_expiry(policy, now());
  if (!why.empty() && !(may_take_time && policy::keeps_access(held, today))) return why;
  watch(*today);
  return std::nullopt;
} catch (const std::exception& error) {
  return error.what();
}

}  // namespace cordon::controller
