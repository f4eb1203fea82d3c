#include "userspace/controller/access_monitor.hpp"

#include "userspace/common/text.hpp"
#include "userspace/enforce/describe.hpp"

namespace cordon::controller {

AccessMonitor::AccessMonitor(Enforcement& enforcement, const vmm::Jailed& cell,
                             std::shared_ptr<const Confinement> confinement, ViolationLedger& ledger,
                             Options options)
    : enforcement_(enforcement),
      confinement_(std::move(confinement)),
      ledger_(ledger),
      options_(std::move(options)) {
  binding_ = enforcement_.bind(cell, *confinement_, [this](enforce::Event event) {
    record({event.operation, event.rule, event.allowed, std::move(event.target)}, enforce::kKernelEnforcer);
  });
}

void AccessMonitor::hear(vmm::Access access) { record(std::move(access), enforce::kCellEnforcer); }

void AccessMonitor::hear(vmm::Line line) {
  if (binding_) enforcement_.drain();
  ledger_.attach_line(line.line);
}

void AccessMonitor::finish() {
  if (!binding_) return;
  enforcement_.drain();
  ledger_.add_lost(binding_->lost());
}

void AccessMonitor::record(vmm::Access access, const char* enforcer) {
  constexpr std::size_t kLongestTarget = 2 * CORDON_MAX_PATH;
  const policy::Compiled& compiled = *confinement_->compiled;
  Violation event = enforce::describe(access.operation, shorten(access.target, kLongestTarget),
                                      compiled.rule_name(access.rule), enforcer);
  event.trial = access.allowed && compiled.is_trial(access.rule);
  if (access.allowed && !event.trial) {
    if (compiled.policy->recording().allowed_access) ledger_.add_allowed_access(std::move(event));
    return;
  }
  if (options_.last_call) event.after_call = options_.last_call();
  if (options_.expects_lines && !event.trial) return ledger_.add_before_line(std::move(event));
  ledger_.add(std::move(event));
}

}  // namespace cordon::controller
