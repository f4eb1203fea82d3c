#include "vmm/linux/access/guard.hpp"

#include "vmm/linux/access/effects.hpp"
#include "vmm/linux/access/marks.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {
namespace {

bool is_reported(const Decision& decision) {
  return decision.allowed() ? decision.verdict.watched || decision.new_verdict.watched : !decision.absent;
}

Errno refused(const Decision& decision) {
  if (Thread* thread = Thread::current()) thread->ask_for_line();
  return {decision.error};
}

Errno refuse(const Decision& decision) {
  if (decision.absent) return {decision.is_passable ? decision.error : ENOENT};
  if (cell.started) cell.send(Access{decision.operation, decision.verdict.rule, false, decision.target});
  return refused(decision);
}

Outcome carry_out(const Decision& decision, const std::function<Outcome()>& call) {
  const bool kernel_judges = cell.start.kernel_enforces && decision.seen_by_hook && !decision.absent;
  if (!kernel_judges && !decision.allowed()) return refuse(decision);
  std::optional<Effect> effect;
  if (decision.has_effect && decision.allowed() && cell.started) {
    effect = Effect::begin(decision);
    if (!effect) return Errno{kRestart};
  }
  const Outcome outcome = call();
  const bool kernel_refused = outcome.error() == CORDON_REFUSED && cell.start.kernel_enforces;
  const bool was_made = !kernel_refused && outcome.error() != kRestart;
  if (was_made && decision.allowed() && cell.started && is_reported(decision)) {
    // The program that an action starts with is not in the journal.
    const bool starts_program = decision.operation == CORDON_OP_EXEC && outcome && cell.running;
    cell.send(Access{decision.operation, decision.verdict.rule, true, decision.target, decision.new_target,
                     decision.new_verdict.rule, outcome.error(), kernel_judges, effect || starts_program});
  }
  if (effect) effect->end(outcome);
  if (kernel_refused) return refused(decision);
  // The call failed before it reached a hook, and its errno would tell whether the file exists.
  return was_made && !decision.allowed() ? refuse(decision) : outcome;
}

}  // namespace

Outcome attempt(const Decision& decision, const std::function<Outcome()>& call) {
  const bool is_marked = decision.marks.labels || decision.marks.restrictions;
  const Thread* thread = Thread::current();
  if (thread && thread->is_server() && (is_marked || is_reported(decision))) return Errno{kRestart};
  if (!is_marked || !decision.allowed() || !cell.started || cell.start.kernel_enforces)
    return carry_out(decision, call);
  // A search gives no label, and must not find a file that has appeared since.
  if (decision.marks.labels && decision.missing_because) return Errno{decision.missing_because};
  Decision restricted = decision;
  restricted.verdict = heed_marks(decision);
  restricted.absent = false;
  return carry_out(restricted, call);
}

}  // namespace cordon::vmm
