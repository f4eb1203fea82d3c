#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "userspace/audit/log.hpp"
#include "userspace/common/loop.hpp"
#include "userspace/common/violation.hpp"

namespace cordon::controller {

// One action's violations, on their way to the log and the result. A new violation is logged at once, and its
// repeats as counts at ever longer pauses. The action's other records pass through, so that all keep their
// order.
class ViolationLedger {
 public:
  static constexpr std::size_t kMostListed = 1000;     // in the result
  static constexpr std::size_t kMostDistinct = 10000;  // before the action must end

  // `give_up` is told why the action cannot go on: the log failed, or folding would now hide a violation.
  ViolationLedger(IoContext& io, audit::Log& log, const audit::ActionContext& context,
                  std::function<void(const std::string&)> give_up);

  // A refusal, or with `trial` set what a report-only ceiling would have refused.
  void add(Violation violation);
  // Holds a refusal back for a moment, as the guest is about to say which line caused it.
  void add_before_line(Violation violation);
  void attach_line(std::uint32_t line);
  void add_allowed_access(Violation access);
  // `source` is called before each record, to add the effects that came first.
  void take_effects_from(std::function<void()> source) { earlier_effects_ = std::move(source); }
  void add_effects(audit::Entry entry);
  // Refusals of which only the number is known.
  void add_lost(std::uint64_t count);
  // Any other record of the action's.
  void record(const audit::Entry& entry);
  // Logs whatever is held back.
  void flush();

  // The first kMostListed, in order of first occurrence.
  std::vector<Violation> listed() const;
  // Flushes, and gives those that no call of this has yet, with the action's ids. For one that outlasts its
  // result.
  std::vector<Violation> take_unreported();
  std::uint64_t total() const { return total_; }

 private:
  struct Entry {
    Violation violation;
    std::uint64_t unlogged = 0;
    std::uint64_t reported = 0;
  };
  struct Waiting {
    Violation violation;
    Clock::time_point since;
    bool allowed = false;                 // it only waits its turn
    std::optional<audit::Entry> effects;  // in place of `violation`
  };
  struct IgnoringCount {
    bool operator()(const Violation& left, const Violation& right) const;
    bool operator()(const Violation* left, const Violation* right) const { return (*this)(*left, *right); }
  };

  void add_earlier_effects() const;
  void commit(Violation violation);
  void write_in_order(const audit::Entry& entry);
  bool count_repeat(const Violation& violation);
  void remember(std::list<Entry>& entries, Violation violation);
  void wait(Waiting event);
  void fold_allowed(Violation event);
  void log_allowed();
  void release_waiting(Clock::time_point until, std::optional<std::uint32_t> line);
  void log_repeats();
  void flush_soon();
  void write(const audit::Entry& entry);

  audit::Log& log_;
  const audit::ActionContext& context_;
  std::function<void(const std::string&)> give_up_;
  std::function<void()> earlier_effects_;
  std::uint64_t effect_bytes_ = 0;
  std::list<Entry> entries_;
  std::list<Entry> trials_;  // the first kMostDistinct
  std::map<const Violation*, Entry*, IgnoringCount> index_;
  std::vector<Entry*> repeated_;
  std::list<Waiting> waiting_;
  std::list<Violation> allowed_;  // accesses and trials, in order of first occurrence
  std::map<const Violation*, Violation*, IgnoringCount> foldable_;
  std::uint64_t total_ = 0;
  std::uint64_t reported_total_ = 0;
  Alarm alarm_;
  Clock::duration repeat_pause_;
  Alarm repeat_alarm_;
};

}  // namespace cordon::controller
