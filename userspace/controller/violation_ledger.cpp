#include "userspace/controller/violation_ledger.hpp"

#include <tuple>
#include <utility>

#include "base/error.hpp"

namespace cordon::controller {
namespace {

constexpr std::chrono::milliseconds kFoldingWindow{25};
constexpr std::chrono::milliseconds kLongestWaitForLine{45};
constexpr std::size_t kMostHeldBack = 1024;
// About two million files. Past it the action ends, since it could otherwise fill the disk or hide a change.
constexpr std::uint64_t kMostEffectBytes = 256 << 20;
constexpr std::uint64_t kBytesOfIds = 400;

}  // namespace

bool ViolationLedger::IgnoringCount::operator()(const Violation& left, const Violation& right) const {
  const auto identity = [](const Violation& of) {
    return std::tuple_cat(std::tie(of.target, of.operation, of.line, of.kind, of.rule, of.enforcer, of.reason,
                                   of.new_target, of.error, of.trial),
                          std::tuple(of.after_call ? of.after_call->seq : 0));
  };
  return identity(left) < identity(right);
}

ViolationLedger::ViolationLedger(IoContext& io, audit::Log& log, const audit::ActionContext& context,
                                 std::function<void(const std::string&)> give_up)
    : log_(log),
      context_(context),
      give_up_(std::move(give_up)),
      alarm_(io),
      repeat_pause_(kFoldingWindow),
      repeat_alarm_(io) {}

void ViolationLedger::add_earlier_effects() const {
  if (earlier_effects_) earlier_effects_();
}

void ViolationLedger::add(Violation violation) {
  if (!index_.contains(&violation)) add_earlier_effects();
  commit(std::move(violation));
}

void ViolationLedger::commit(Violation violation) {
  if (!violation.trial) total_ += violation.count;
  if (count_repeat(violation)) return;
  if (violation.trial) {
    if (trials_.size() < kMostDistinct) remember(trials_, violation);
    return add_allowed_access(std::move(violation));
  }
  write_in_order(audit::violation_entry(violation));
  if (entries_.size() == kMostDistinct)
    return give_up_("the action made more than " + std::to_string(kMostDistinct) + " different violations");
  remember(entries_, std::move(violation));
}

// The pause doubles each time, so a violation's records grow with the logarithm of the time that it goes on.
bool ViolationLedger::count_repeat(const Violation& violation) {
  const auto known = index_.find(&violation);
  if (known == index_.end()) return false;
  Entry& entry = *known->second;
  if (entry.unlogged == 0) repeated_.push_back(&entry);
  entry.unlogged += violation.count;
  entry.violation.count += violation.count;
  if (!repeat_alarm_.is_set())
    repeat_alarm_.set(std::exchange(repeat_pause_, 2 * repeat_pause_), [this] { log_repeats(); });
  return true;
}

void ViolationLedger::remember(std::list<Entry>& entries, Violation violation) {
  Entry& entry = entries.emplace_back(Entry{std::move(violation)});
  index_.emplace(&entry.violation, &entry);
}

void ViolationLedger::add_before_line(Violation violation) {
  add_earlier_effects();
  wait({std::move(violation), Clock::now()});
}

void ViolationLedger::wait(Waiting event) {
  if (waiting_.size() == kMostHeldBack) release_waiting(waiting_.front().since, {});
  waiting_.push_back(std::move(event));
  flush_soon();
}

void ViolationLedger::attach_line(std::uint32_t line) {
  release_waiting(Clock::time_point::max(), line ? std::optional(line) : std::nullopt);
}

void ViolationLedger::add_allowed_access(Violation access) {
  waiting_.empty() ? fold_allowed(std::move(access)) : wait({std::move(access), Clock::now(), true});
}

void ViolationLedger::add_effects(audit::Entry entry) {
  effect_bytes_ += kBytesOfIds + entry.members.size() + entry.private_members.size();
  waiting_.empty() ? write_in_order(entry) : wait({{}, Clock::now(), true, std::move(entry)});
  if (effect_bytes_ > kMostEffectBytes)
    give_up_("the records of what the action did passed " + std::to_string(kMostEffectBytes >> 20) + " MiB");
}

void ViolationLedger::record(const audit::Entry& entry) {
  // A label may be heard of ahead of the read that gave it.
  if (entry.type != audit::Type::kLabel) add_earlier_effects();
  write_in_order(entry);
}

void ViolationLedger::write_in_order(const audit::Entry& entry) {
  log_allowed();
  write(entry);
}

void ViolationLedger::add_lost(std::uint64_t count) {
  if (count == 0) return;
  total_ += count;
  using enum audit::Field;
  record(audit::GapEntry().set(kReason, "the kernel's ring buffer was full").set(kCount, count));
}

void ViolationLedger::flush() {
  add_earlier_effects();
  release_waiting(Clock::time_point::max(), {});
  log_repeats();
  alarm_.cancel();
  repeat_alarm_.cancel();
}

std::vector<Violation> ViolationLedger::listed() const {
  std::vector<Violation> violations;
  for (const Entry& entry : entries_) {
    if (violations.size() == kMostListed) break;
    violations.push_back(entry.violation);
  }
  return violations;
}

std::vector<Violation> ViolationLedger::take_unreported() {
  flush();
  std::vector<Violation> violations;
  if (std::exchange(reported_total_, total_) == total_) return violations;
  for (Entry& entry : entries_) {
    const std::uint64_t count = entry.violation.count - std::exchange(entry.reported, entry.violation.count);
    if (count == 0 || violations.size() == kMostListed) continue;
    Violation& late = violations.emplace_back(entry.violation);
    late.count = count;
    late.action_id = context_.action_id;
    late.tool_call_id = context_.tool_call_id;
  }
  return violations;
}

// What was allowed folds only within a window: there may be any amount of it, and it must not end the action.
void ViolationLedger::fold_allowed(Violation event) {
  if (const auto known = foldable_.find(&event); known != foldable_.end()) {
    known->second->count += event.count;
    return;
  }
  // A name may mean another file from here on.
  if (!event.trial && (event.operation == "remove" || event.operation == "rename")) foldable_.clear();
  Violation& held = allowed_.emplace_back(std::move(event));
  foldable_.emplace(&held, &held);
  if (allowed_.size() == kMostHeldBack) log_allowed();
  flush_soon();
}

void ViolationLedger::release_waiting(Clock::time_point until, std::optional<std::uint32_t> line) {
  while (!waiting_.empty() && (waiting_.front().allowed || waiting_.front().since <= until)) {
    Waiting next = std::move(waiting_.front());
    waiting_.pop_front();
    if (next.effects) {
      write_in_order(*next.effects);
      continue;
    }
    if (!next.allowed) next.violation.line = line;
    next.allowed ? fold_allowed(std::move(next.violation)) : commit(std::move(next.violation));
  }
}

void ViolationLedger::log_allowed() {
  foldable_.clear();
  for (const Violation& event : std::exchange(allowed_, {}))
    write(event.trial ? audit::violation_entry(event) : audit::access_entry(event));
}

void ViolationLedger::log_repeats() {
  log_allowed();
  for (Entry* entry : std::exchange(repeated_, {})) {
    Violation repeats = entry->violation;
    repeats.count = std::exchange(entry->unlogged, 0);
    write(audit::violation_entry(repeats, true));
  }
}

void ViolationLedger::flush_soon() {
  if (alarm_.is_set()) return;
  alarm_.set(kFoldingWindow, [this] {
    release_waiting(Clock::now() - kLongestWaitForLine, {});
    log_allowed();
    if (!waiting_.empty()) flush_soon();
  });
}

void ViolationLedger::write(const audit::Entry& entry) {
  try {
    log_.append(context_, entry);
  } catch (const Error& error) {
    give_up_(error.what());
  }
}

}  // namespace cordon::controller
