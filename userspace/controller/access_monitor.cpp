#include "userspace/controller/access_monitor.hpp"

#include <cstring>
#include <tuple>

#include "userspace/common/text.hpp"
#include "userspace/controller/job.hpp"
#include "userspace/enforce/describe.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kLongestTarget = 2 * CORDON_MAX_PATH;

std::string errno_name(int error) {
  const char* const name = ::strerrorname_np(error);
  return name ? name : std::to_string(error);
}

}  // namespace

AccessMonitor::AccessMonitor(Enforcement& enforcement, Cell& cell,
                             std::shared_ptr<const Confinement> confinement, Job& job)
    : enforcement_(enforcement), confinement_(std::move(confinement)), job_(job) {
  const auto handler = [this](const enforce::Event& event) {
    if (event.labels && job_.labels()) job_.labels()->hear(event.labels, event.operation, event.target);
    // A hook runs before its call, so what was allowed is recorded from the cell's report, which has the
    // outcome.
    if (event.allowed && !confinement_->compiled->is_trial(event.rule)) return;
    Violation violation = describe(event.operation, event.target, event.rule, enforce::kKernelEnforcer);
    violation.trial = event.allowed;
    job_.add_violation(std::move(violation));
  };
  const std::optional<Cell::Share> share = cell.share();
  if (!share) {
    binding_ = enforcement_.bind(cell.jail(), *confinement_,
                                 job.labels() ? job.labels()->of_cell()->in_kernel() : nullptr, handler);
  } else if (confinement_->kernel_policy) {
    if (!share->binding) throw Error("the session is not under BPF LSM");
    action_binding_ = enforcement_.bind_action(*share->binding, share->action, *confinement_, handler);
  }
}

void AccessMonitor::hear(vmm::Access access) {
  if (job_.labels()) job_.labels()->catch_up();
  const char* const enforcer = access.judged_by_kernel ? enforce::kKernelEnforcer : enforce::kCellEnforcer;
  Violation event = describe(access.operation, access.target, access.rule, enforcer);
  if (!access.allowed) return job_.add_violation(std::move(event));

  const policy::Compiled& compiled = *confinement_->compiled;
  for (const auto& [target, rule] :
       {std::tie(access.target, access.rule), std::tie(access.new_target, access.new_rule)}) {
    if (access.judged_by_kernel || !compiled.is_trial(rule)) continue;
    Violation trial = describe(access.operation, target, rule, enforcer);
    trial.trial = true;
    job_.add_violation(std::move(trial));
  }
  if (!compiled.policy->recording().allowed_access) return;
  event.rule = policy::kGranted;
  event.new_target = shorten(access.new_target, kLongestTarget);
  if (access.error) event.error = errno_name(access.error);
  job_.ledger().add_allowed_access(std::move(event));
}

void AccessMonitor::hear(vmm::Line line) {
  catch_up();
  job_.ledger().attach_line(line.line);
}

void AccessMonitor::catch_up() {
  if (confinement_->kernel_policy) enforcement_.drain();
}

void AccessMonitor::finish() {
  catch_up();
  if (binding_) job_.ledger().add_lost(binding_->lost());
}

Violation AccessMonitor::describe(std::uint32_t operation, const std::string& target, std::uint32_t rule,
                                  const char* enforcer) const {
  const policy::Compiled& compiled = *confinement_->compiled;
  Violation violation =
      enforce::describe(operation, shorten(target, kLongestTarget), compiled.rule_name(rule), enforcer);
  if (compiled.withholds_label(rule)) violation.reason = kWithheldLabel;
  return violation;
}

}  // namespace cordon::controller
