#include "userspace/controller/access_monitor.hpp"

#include <tuple>
#include <utility>

#include "userspace/common/scoped_value.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/job.hpp"
#include "userspace/enforce/describe.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kLongestTarget = 2 * CORDON_MAX_PATH;
constexpr std::chrono::seconds kEffectWindow{2};

}  // namespace

AccessMonitor::AccessMonitor(Services& services, Cell& cell, std::shared_ptr<const Confinement> confinement,
                             Job& job)
    : enforcement_(services.enforcement),
      confinement_(std::move(confinement)),
      job_(job),
      fold_alarm_(services.io) {
  const auto handler = [this](const enforce::Event& event) { hear(event); };
  const std::optional<Cell::Share> share = cell.share();
  journal_ = share ? share->journal : cell.journal();
  if (!journal_) throw Error("the session has ended");
  if (!share) {
    binding_ = enforcement_.bind(cell.jail(), *confinement_,
                                 job.labels() ? job.labels()->of_cell()->in_kernel() : nullptr, handler);
  } else if (confinement_->kernel_policy) {
    if (!share->binding) throw Error("the session is not under BPF LSM");
    action_binding_ = enforcement_.bind_action(*share->binding, share->action, *confinement_, handler);
  }
  if (share) action_ = share->action;
  journal_->listen(action_, *this);
  job_.ledger().take_effects_from([this] { pass_on_earlier_effects(); });
}

AccessMonitor::~AccessMonitor() {
  journal_->forget(action_);
  job_.ledger().take_effects_from({});
}

void AccessMonitor::hear(const enforce::Event& event) {
  const ScopedValue hearing(hearing_at_, event.time);
  if (event.labels && job_.labels()) {
    pass_on_earlier_effects();
    job_.labels()->hear(event.labels, event.operation, event.target);
  }
  // A hook runs before its call, so what was allowed is recorded from the cell's report, which has the
  // outcome.
  if (event.allowed && !confinement_->compiled->is_trial(event.rule)) return;
  Violation violation = describe(event.operation, event.target, event.rule, enforce::kKernelEnforcer);
  violation.trial = event.allowed;
  job_.add_violation(std::move(violation));
}

void AccessMonitor::hear(vmm::Access access) {
  const ScopedValue hearing(hearing_at_, access.time);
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
  if (!compiled.policy->recording().allowed_access || access.is_in_journal) return;
  pass_on_earlier_effects();
  job_.ledger().add_allowed_access(controller::describe(
      {static_cast<std::uint16_t>(access.operation), access.error, event.target}, enforcer));
}

const char* AccessMonitor::enforcer() const {
  return confinement_->kernel_policy ? enforce::kKernelEnforcer : enforce::kCellEnforcer;
}

void AccessMonitor::on_effect(const Effect& effect) {
  // Where reads are recorded too, each change keeps its own record, in its place among them.
  if (confinement_->compiled->policy->recording().allowed_access && effect.operation < CORDON_OP_EXEC) {
    pass_on_fold();
    return job_.ledger().add_allowed_access(controller::describe(effect, enforcer()));
  }
  fold_.add(effect);
  if (fold_.is_full()) return pass_on_fold();
  if (!fold_alarm_.is_set()) fold_alarm_.set(kEffectWindow, [this] { pass_on_fold(); });
}

void AccessMonitor::on_malformed_journal(const std::string& reason) { job_.end(Ending::failed(reason)); }

void AccessMonitor::pass_on_earlier_effects() {
  journal_->read(hearing_at_);
  pass_on_fold();
}

void AccessMonitor::pass_on_fold() {
  if (fold_.is_empty()) return;
  fold_alarm_.cancel();
  for (audit::Entry& entry : fold_.take(enforcer())) job_.ledger().add_effects(std::move(entry));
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
  if (action_ == 0) settle();
  pass_on_earlier_effects();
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
