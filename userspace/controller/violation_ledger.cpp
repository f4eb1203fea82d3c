#include "userspace/controller/violation_ledger.hpp"

#include <tuple>

#include "base/error.hpp"
#include "userspace/common/json.hpp"

namespace cordon::controller {
namespace {

constexpr std::chrono::milliseconds kFoldingWindow{25};
constexpr std::chrono::milliseconds kLongestWaitForLine{45};
constexpr std::size_t kMostHeldBack = 1024;

}  // namespace

bool ViolationLedger::IgnoringCount::operator()(const Violation& left, const Violation& right) const {
  const auto identity = [](const Violation& of) {
    return std::tuple_cat(
        std::tie(of.target, of.operation, of.line, of.kind, of.rule, of.enforcer, of.reason),
        std::tuple(of.after_call ? of.after_call->seq : 0));
  };
  return identity(left) < identity(right);
}

ViolationLedger::ViolationLedger(IoContext& io, audit::Log& log, const audit::ActionContext& context,
                                 std::function<void(const std::string&)> give_up)
    : log_(log), context_(context), give_up_(std::move(give_up)), alarm_(io) {}

void ViolationLedger::add(Violation violation) {
  if (violation.trial) return count_in(trials_, std::move(violation));
  total_ += violation.count;
  if (const auto known = index_.find(&violation); known != index_.end()) {
    Entry& entry = *known->second;
    if (entry.unlogged == 0) repeated_.push_back(&entry);
    entry.unlogged += violation.count;
    entry.violation.count += violation.count;
    return flush_soon();
  }
  write([&] { log_.violation(context_, violation); });
  if (entries_.size() == kMostDistinct)
    return give_up_("the action made more than " + std::to_string(kMostDistinct) + " different violations");
  Entry& entry = entries_.emplace_back(Entry{std::move(violation)});
  index_.emplace(&entry.violation, &entry);
}

void ViolationLedger::add_before_line(Violation violation) {
  if (waiting_.size() == kMostHeldBack) release_waiting(waiting_.front().since, {});
  waiting_.push_back({std::move(violation), Clock::now()});
  flush_soon();
}

void ViolationLedger::attach_line(std::uint32_t line) {
  release_waiting(Clock::time_point::max(), line ? std::optional(line) : std::nullopt);
}

void ViolationLedger::add_allowed_access(Violation access) { count_in(accesses_, std::move(access)); }

void ViolationLedger::add_lost(std::uint64_t count) {
  if (count == 0) return;
  total_ += count;
  write([&] {
    log_.append("gap", context_, {{"reason", "the kernel's ring buffer was full"}, {"count", count}});
  });
}

void ViolationLedger::flush() {
  release_waiting(Clock::time_point::max(), {});
  log_counts();
  alarm_.cancel();
}

std::vector<Violation> ViolationLedger::listed() const {
  std::vector<Violation> violations;
  for (const Entry& entry : entries_) {
    if (violations.size() == kMostListed) break;
    violations.push_back(entry.violation);
  }
  return violations;
}

// What was allowed folds only within a window: there may be any amount of it, and it must not end the action.
void ViolationLedger::count_in(Counts& counts, Violation event) {
  const std::uint64_t count = event.count;
  counts[std::move(event)] += count;
  if (counts.size() == kMostHeldBack) log_counts();
  flush_soon();
}

void ViolationLedger::release_waiting(Clock::time_point until, std::optional<std::uint32_t> line) {
  while (!waiting_.empty() && waiting_.front().since <= until) {
    Violation violation = std::move(waiting_.front().violation);
    waiting_.pop_front();
    violation.line = line;
    add(std::move(violation));
  }
}

void ViolationLedger::log_counts() {
  const auto with_count = [](Violation violation, std::uint64_t count) {
    violation.count = count;
    return violation;
  };
  write([&] {
    for (Entry* entry : std::exchange(repeated_, {}))
      log_.violation(context_, with_count(entry->violation, std::exchange(entry->unlogged, 0)), true);
    for (const auto& [trial, count] : std::exchange(trials_, {}))
      log_.violation(context_, with_count(trial, count));
    for (const auto& [access, count] : std::exchange(accesses_, {}))
      log_.append("access", context_, with_count(access, count));
  });
}

void ViolationLedger::flush_soon() {
  if (alarm_.is_set()) return;
  alarm_.set(kFoldingWindow, [this] {
    release_waiting(Clock::now() - kLongestWaitForLine, {});
    log_counts();
    if (!waiting_.empty()) flush_soon();
  });
}

void ViolationLedger::write(const std::function<void()>& record) {
  try {
    record();
  } catch (const Error& error) {
    give_up_(error.what());
  }
}

}  // namespace cordon::controller
