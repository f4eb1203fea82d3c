#include "userspace/controller/access_monitor.hpp"

#include "userspace/common/text.hpp"
#include "userspace/controller/job.hpp"
#include "userspace/enforce/describe.hpp"

namespace cordon::controller {

AccessMonitor::AccessMonitor(Enforcement& enforcement, const vmm::Jailed& cell,
                             std::shared_ptr<const Confinement> confinement, Job& job)
    : enforcement_(enforcement), confinement_(std::move(confinement)), job_(job) {
  binding_ = enforcement_.bind(cell, *confinement_, [this](enforce::Event event) {
    record({event.operation, event.rule, event.allowed, std::move(event.target)}, enforce::kKernelEnforcer);
  });
}

void AccessMonitor::hear(vmm::Access access) { record(std::move(access), enforce::kCellEnforcer); }

void AccessMonitor::hear(vmm::Line line) {
  if (binding_) enforcement_.drain();
  job_.ledger().attach_line(line.line);
}

void AccessMonitor::finish() {
  if (!binding_) return;
  enforcement_.drain();
  job_.ledger().add_lost(binding_->lost());
}

void AccessMonitor::record(vmm::Access access, const char* enforcer) {
  constexpr std::size_t kLongestTarget = 2 * CORDON_MAX_PATH;
  const policy::Compiled& compiled = *confinement_->compiled;
  Violation event = enforce::describe(access.operation, shorten(access.target, kLongestTarget),
                                      compiled.rule_name(access.rule), enforcer);
  event.trial = access.allowed && compiled.is_trial(access.rule);
  if (access.allowed && !event.trial) {
    if (compiled.policy->recording().allowed_access) job_.ledger().add_allowed_access(std::move(event));
    return;
  }
  job_.add_violation(std::move(event));
}

}  // namespace cordon::controller
