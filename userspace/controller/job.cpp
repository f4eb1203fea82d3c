#include "userspace/controller/job.hpp"

#include "userspace/common/ids.hpp"

namespace cordon::controller {

Job::Job(Services& services, audit::ActionContext context)
    : services_(services),
      context_(std::move(context)),
      ledger_(services.io, services.log, context_, [this](const std::string& reason) { give_up(reason); }) {}

Job::Job(Services& services, const Origin& origin, const ActionRequest& request)
    : Job(services, {.action_id = new_id(),
                     .tool_call_id = request.tool_call_id,
                     .uid = origin.caller.uid,
                     .profile = request.profile,
                     .principal = origin.principal,
                     .agent = request.agent,
                     .conversation_id = request.conversation_id,
                     .traceparent = request.traceparent}) {}

void Job::run_in(std::shared_ptr<Pool> pool) {  // NOLINT(performance-unnecessary-value-param): keeps it alive
  ticket_ = std::make_shared<Pool::Taker>([this](Expected<std::unique_ptr<Cell>> cell) {
    cell ? start(std::move(cell.value())) : end(Ending::refused(cell.error()));
  });
  pool->take(ticket_);
}

void Job::start(std::unique_ptr<Cell> cell) {
  try {
    on_start(cell_.emplace(services_, std::move(cell), *this));
  } catch (const std::exception& error) {
    // A cell that has failed already has left its own account.
    if (cell_) cell_->catch_up();
    end(Ending::refused(error.what()));
  }
}

void Job::release() {
  if (has_ended()) return;
  phase_ = Phase::kRunning;
  try {
    cell_->release();
  } catch (const std::exception& error) {
    end(Ending::refused(error.what()));
  }
}

void Job::record(const audit::Entry& entry, Ending (*failure)(std::string why), std::function<void()> then) {
  const auto go_on = [this, failure, then = std::move(then)](const std::optional<Error>& error) {
    if (error) end(failure(error->what()));
    then();
  };
  const auto later = [&io = services_.io, alive = std::weak_ptr(alive_), go_on](const auto& error) {
    defer(io, [alive, go_on, error] {
      if (!alive.expired()) go_on(error);
    });
  };
  try {
    if (!services_.log.append(context_, entry, later)) return;
  } catch (const Error& error) {
    return go_on(error);
  }
  go_on({});
}

void Job::end(Ending ending) {
  // A cell that cannot be released has usually failed, and its own account of that is the better one.
  const bool explains_refusal = phase_ == Phase::kRunning && ending_ && ending_->refusal && ending.refusal;
  if (!ending_ || explains_refusal) ending_ = std::move(ending);
  if (phase_ == Phase::kRunning) {
    cell_->stop();
    return on_stop();
  }
  if (phase_ == Phase::kEnded) return;
  if (cell_) cell_->ignore();
  conclude({});
}

void Job::conclude(std::optional<vmm::Exited> exit) {
  phase_ = Phase::kEnded;
  exit_ = exit;
  ticket_.reset();
  on_end();
}

}  // namespace cordon::controller
