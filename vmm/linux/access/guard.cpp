#include "vmm/linux/access/guard.hpp"

#include "vmm/linux/cell.hpp"

namespace cordon::vmm {
namespace {

Errno refuse() {
  if (Thread* thread = Thread::current()) thread->ask_for_line();
  return {EACCES};
}

}  // namespace

Outcome require(const Decision& decision) {
  if (!decision.allowed() && decision.absent) return Errno{ENOENT};
  if (cell.started && (!decision.allowed() || decision.verdict.watched)) {
    cell.send(Access{decision.operation, decision.verdict.rule, decision.allowed(), decision.target});
  }
  if (!decision.allowed()) return refuse();
  return 0;
}

Outcome attempt(const Decision& decision, const std::function<Outcome()>& call) {
  if (!cell.start.kernel_enforces || decision.absent || decision.by_name) {
    TRY(require(decision));
    return call();
  }
  const Outcome outcome = call();
  if (outcome.error() == CORDON_REFUSED) return refuse();
  if (decision.allowed() || outcome.error() == kRestart) return outcome;
  // The call failed before it reached a hook, and its errno would tell whether the file exists.
  return require(decision);
}

}  // namespace cordon::vmm
