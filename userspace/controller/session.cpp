#include "userspace/controller/session.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "userspace/common/ids.hpp"
#include "userspace/common/units.hpp"
#include "userspace/controller/action.hpp"
#include "userspace/egress/host_table.hpp"
#include "vmm/channel/socket.hpp"

namespace cordon::controller {
namespace {

// The session's own records belong to no action.
audit::ActionContext session_context(audit::ActionContext first, const policy::Policy& policy) {
  first.action_id.clear();
  first.tool_call_id.clear();
  first.traceparent.clear();
  first.session_id = new_id();
  first.policy_sha256 = policy.sha256();
  return first;
}

bool takes_turn(const Action& action) { return action.request().runtime == &kPythonRuntime; }

std::string time_text(std::chrono::milliseconds time) {
  return format_quantity(time.count(), Unit::kMilliseconds);
}

}  // namespace

Session::Session(Services& services, const Action& first, const Plan& plan, Legacy predecessor,
                 std::function<void(Session&)> gone)
    : Job(services, session_context(first.context(), *plan.policy)),
      origin_(first.origin()),
      name_(first.request().session),
      terms_(first.request()),
      confinement_(plan.session_confinement),
      working_directory_(plan.working_directory),
      host_names_(std::make_shared<egress::HostTable>()),
      gone_(std::move(gone)),
      previous_ended_(std::move(predecessor.reason)),
      late_(std::move(predecessor.late_violations)),
      idle_(services.io) {}

Session::~Session() = default;

void Session::open(const std::shared_ptr<Pool>& pool) {
  pool_ = pool;
  run_in(pool);
}

void Session::on_start(LiveCell& cell) {
  const policy::Policy& policy = *confinement_->compiled->policy;
  const policy::Limits& limits = policy.limits();
  pid_ = cell.jail().init_pid;
  labels_.emplace(services_, *this, origin_,
                  std::make_shared<CellLabels>(services_.enforcement, confinement_),
                  std::vector<HeldLabel>());
  vmm::Start start = confinement_->start_message();
  start.files = services_.egress.files(policy);
  start.files.push_back(shell_prelude());
  if (!working_directory_.empty()) start.working_directory = working_directory_;
  start.task = vmm::Turns{};
  cell.start(confinement_, std::move(start),
             {limits.session_lifetime, limits.memory, limits.cpu_cap(),
              first_loss(*confinement_, limits.session_lifetime), /*may_idle=*/true});
  cell.jail().input.reset();
  // A cell that has stopped reading must not hold up the controller.
  for (const int socket : {cell.channel(), cell.jail().launcher.get()})
    check(::fcntl(socket, F_SETFL, O_NONBLOCK), "set up a session's channel");
  using enum audit::Field;
  record(
      audit::SessionStartEntry().set(kSession, name_).set(kPid, pid_),
      [](std::string why) { return Ending::refused(std::move(why)); }, [this] { release(); });
}

void Session::on_message(vmm::CellMessage message) {
  if (!std::holds_alternative<vmm::Opened>(message) || std::exchange(is_open_, true)) return;
  advance();
  if (const auto pool = std::exchange(pool_, {}).lock()) pool->refill();
}

SessionReport Session::join(Action& action) {
  members_.push_back(&action);
  waiting_.push_back(&action);
  ++unfinished_;
  idle_.cancel();
  ++actions_;
  SessionReport report{.name = name_, .id = context_.session_id, .is_new = is_new_};
  if (action.request().moves_file) return report;
  is_new_ = false;
  report.previous_ended = std::exchange(previous_ended_, {});
  return report;
}

void Session::advance() {
  while (is_open_ && !is_ending()) {
    const auto next =
        std::ranges::find_if(waiting_, [&](const Action* action) { return !turn_ || !takes_turn(*action); });
    if (next == waiting_.end()) return;
    Action& action = **next;
    waiting_.erase(next);
    if (takes_turn(action)) turn_ = &action;
    action.proceed();
  }
}

// After the result, which must not wait for the next turn.
void Session::advance_soon() {
  defer(services_.io, [weak = weak_from_this()] {
    const auto self = weak.lock();
    if (!self) return;
    self->advance();
    if (self->unfinished_ == 0 && !self->is_ending()) self->rest();
  });
}

void Session::rest() {
  if (close_when_idle_) return close("the controller stopped");
  const std::chrono::milliseconds limit = confinement_->compiled->policy->limits().session_idle;
  idle_since_ = Clock::now();
  idle_.set(limit, [this, limit] { close("it was idle for " + time_text(limit)); });
}

void Session::close_when_idle() {
  close_when_idle_ = true;
  advance_soon();
}

std::unique_ptr<Cell> Session::take_cell(const Action& action) {
  if (is_ending()) throw Error(ending_of(action).reason);
  if (!takes_turn(action)) return SessionCell::open(services_.io, *this, SessionCell::Kind::kCommand);
  if (next_turn_) return std::move(next_turn_);
  return SessionCell::open(services_.io, *this, SessionCell::Kind::kTurn);
}

void Session::note_end(const Action& action) {
  std::erase(waiting_, &action);
  --unfinished_;
  advance_soon();
  if (turn_ != &action) return;
  turn_ = nullptr;
  defer(services_.io, [weak = weak_from_this()] {
    const auto self = weak.lock();
    if (!self || self->turn_ || self->next_turn_ || self->is_ending()) return;
    try {
      self->next_turn_ = SessionCell::open(self->services_.io, *self, SessionCell::Kind::kTurn);
    } catch (const Error&) {  // the next turn meets the same fault, and reports it
    }
  });
}

void Session::leave(Action& action) {
  keep_late(action.ledger().take_unreported());
  members_.remove(&action);
  retire_if_empty();
}

std::uint32_t Session::send_join(vmm::Join join, SessionCell::Kind kind) {
  join.action = ++joins_;
  join.interrupts = interrupts_;
  join.process_limit = confinement_->compiled->policy->limits().processes;
  if (kind == SessionCell::Kind::kTurn) {
    vmm::send_message(cell_->channel(), std::move(join));
  } else {
    vmm::send_message(cell_->jail().launcher.get(), vmm::LauncherMessage(std::move(join)));
  }
  return joins_;
}

void Session::send_deadline(vmm::CommandDeadline deadline) {
  vmm::send_message(cell_->jail().launcher.get(), vmm::LauncherMessage(deadline));
}

void Session::send_interrupt(vmm::Interrupt interrupt) try {
  if (is_ending()) return;
  vmm::send_message(cell_->jail().launcher.get(), vmm::LauncherMessage(interrupt));
  ++interrupts_;
} catch (const Error& error) {
  end(Ending::failed(error.what()));
}

std::shared_ptr<OutputFolder> Session::private_output() const {
  // Not a duplicate, since two actions may list it at once.
  Fd folder(check(::openat(private_output_fd(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                  "open the session's /output"));
  return std::make_shared<OutputFolder>(origin_.caller, std::move(folder), OutputFolder::Kind::kPrivate);
}

void Session::keep_late(std::vector<Violation> violations) {
  for (Violation& violation : violations) {
    if (late_.size() < ViolationLedger::kMostListed) late_.push_back(std::move(violation));
  }
}

std::vector<Violation> Session::take_late_violations(const Action* reporter) {
  for (Action* member : members_) {
    if (member != reporter) keep_late(member->take_late_violations());
  }
  return std::exchange(late_, {});
}

Session::Legacy Session::take_legacy() {
  return {is_open_ ? why_ended() : std::move(previous_ended_), take_late_violations(nullptr)};
}

std::string Session::why_ended() const {
  if (!is_ending()) return "";
  const Ending ended = ending();
  const policy::Limits& limits = confinement_->compiled->policy->limits();
  if (ended.status == Status::kTimeout)
    return "it reached its lifetime of " + time_text(limits.session_lifetime);
  if (ended.status == Status::kMemory)
    return "it passed its memory limit of " + format_quantity(limits.memory, Unit::kBytes);
  if (!ended.reason.empty()) return ended.reason;
  return ended.signal ? fmt::format("its Python interpreter was killed by signal {}", ended.signal)
                      : fmt::format("its Python interpreter exited with code {}", ended.exit_code);
}

Ending Session::ending_of(const Action& member) const {
  Ending ended = ending();
  if (ended.refusal) return ended;
  const std::string reason = "the session ended: " + why_ended();
  if (!member.has_started()) return Ending::refused(reason);
  // While the controller was stopped, process 1 has killed code that would not stop.
  if (const auto overdue = member.ending_if_due()) return *overdue;
  // How the interpreter exited is the outcome of its turn, and of nothing else.
  if (ended.reason.empty() && !takes_turn(member)) return Ending::failed(reason);
  ended.reason = reason;
  return ended;
}

void Session::on_end() {
  idle_.cancel();
  next_turn_.reset();
  if (const auto pool = std::exchange(pool_, {}).lock()) pool->refill();
  if (!gone_) return;
  for (SessionCell* cell : std::exchange(cells_, {})) cell->outlive_session();
  for (Action* member : members_)
    member->has_ended() ? member->leave_soon() : member->end(ending_of(*member));
  retire_if_empty();
}

void Session::retire_if_empty() {
  if (!has_ended() || !members_.empty() || !gone_) return;
  log_end();
  defer(services_.io, [weak = weak_from_this(), gone = std::exchange(gone_, {})] {
    const auto self = weak.lock();
    if (!self) return;
    self->release_cell();
    gone(*self);
  });
}

void Session::release_cell() {
  host_names_.reset();
  if (!cell_) return;
  // Whoever lets go of the private file system last has to free it, which takes long when it is full.
  services_.housekeeper.run([files = cell_->jail().private_output.release()] { ::close(files); });
  cell_.reset();
}

void Session::log_end() {
  ledger_.flush();
  if (!has_run()) return;
  using enum audit::Field;
  const std::chrono::duration<double, std::milli> age = Clock::now() - began_;
  ledger_.record(audit::SessionEndEntry()
                     .set(kSession, name_)
                     .set(kReason, why_ended())
                     .set(kDurationMs, age.count())
                     .set(kCount, actions_));
}

void Session::abandon() {
  if (!std::exchange(gone_, {})) return;
  if (has_started() && !has_ended()) {
    close("the controller stopped");
    cell_->finish();
  }
  log_end();
}

SessionSummary Session::summary() const {
  using Seconds = std::chrono::duration<double>;
  const Clock::time_point now = Clock::now();
  return {.context = context_,
          .name = name_,
          .age_seconds = Seconds(now - began_).count(),
          .idle_seconds = unfinished_ ? 0 : Seconds(now - idle_since_).count(),
          .actions = actions_,
          .running = unfinished_,
          .pid = pid_};
}

}  // namespace cordon::controller
