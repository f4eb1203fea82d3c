#include "userspace/controller/session_cell.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>

#include "base/error.hpp"
#include "userspace/controller/session.hpp"
#include "vmm/channel/socket.hpp"

namespace cordon::controller {
namespace {

// Returns the controller's end, which never blocks.
Fd connect_pipe(const Caller& caller, Fd& guest_end, bool guest_reads) {
  int ends[2];
  check(::pipe2(ends, O_CLOEXEC), "create a pipe");
  guest_end.reset(ends[guest_reads ? 0 : 1]);
  Fd own(ends[guest_reads ? 1 : 0]);
  check(::fcntl(own.get(), F_SETFL, O_NONBLOCK), "set up a pipe");
  // Only its owner can open a pipe again, as /dev/stdout.
  if (caller.uid != Caller::self().uid)
    check(::fchown(own.get(), caller.uid, caller.gid), "give the caller a pipe");
  return own;
}

}  // namespace

std::unique_ptr<SessionCell> SessionCell::open(IoContext& io, Session& session, Kind kind) {
  auto [near, far] = vmm::socket_pair(SOCK_SEQPACKET);
  const Caller& caller = session.origin().caller;
  vmm::Join join{.channel = std::move(far)};
  vmm::Jailed pipes{.init_pid = session.pid(),
                    .input = connect_pipe(caller, join.input, true),
                    .output = connect_pipe(caller, join.output, false),
                    .errors = connect_pipe(caller, join.errors, false)};
  const std::uint32_t action = session.send_join(std::move(join), kind);
  return std::unique_ptr<SessionCell>(
      new SessionCell(io, session, kind, action, std::move(near), std::move(pipes)));
}

SessionCell::SessionCell(IoContext& io, Session& session, Kind kind, std::uint32_t action, Fd channel,
                         vmm::Jailed pipes)
    : Cell(io, std::move(channel), std::move(pipes)),
      session_(session.weak_from_this()),
      kind_(kind),
      action_(action),
      retry_(io) {
  session.cells_.insert(this);
}

SessionCell::~SessionCell() {
  if (const auto session = session_.lock()) session->cells_.erase(this);
}

std::optional<Cell::Share> SessionCell::share() const {
  const auto session = session_.lock();
  if (!session || !session->cell_) return Share{action_};
  return Share{action_, session->binding(), session->cell_->journal()};
}

void SessionCell::start(vmm::Start start) {
  if (kind_ == Kind::kCommand) return Cell::start(std::move(start));
  // The session's own Start has confined the interpreter.
  start.tables.reset();
  start.roots.clear();
  start.mounts.clear();
  turn_ = std::move(start);
}

void SessionCell::release(const vmm::CellLimits& limits) {
  deadline_ = limits.deadline;
  if (kind_ == Kind::kTurn) return vmm::send_message(channel(), vmm::TurnStart{std::move(turn_), *deadline_});
  if (const auto session = session_.lock()) session->send_deadline({action_, *deadline_});
  vmm::send_message(channel(), vmm::Release{});
}

std::optional<vmm::CellVerdict> SessionCell::verdict(const std::optional<vmm::Exited>& exit) {
  const bool is_overdue = deadline_ && std::chrono::steady_clock::now() >= *deadline_;
  if (!is_overdue || !exit || exit->signal != SIGKILL) return std::nullopt;
  return vmm::CellVerdict{vmm::Limit::kTime};
}

void SessionCell::kill(std::function<void()> gone) {
  stopped_ = std::move(gone);
  interrupt(vmm::kMostInterrupts);
  report_progress();
}

void SessionCell::interrupt(int tries_left) {
  const auto session = session_.lock();
  if (!session) return;
  if (tries_left == 0) return session->end(Ending::failed("an action's code would not stop"));
  session->send_interrupt({action_, kind_ == Kind::kTurn && !exited_});
  if (!exited_) retry_.set(vmm::kBetweenInterrupts, [this, tries_left] { interrupt(tries_left - 1); });
}

void SessionCell::destroy(std::function<void()> gone) {
  gone_ = std::move(gone);
  report_progress();
}

void SessionCell::note(const vmm::CellMessage& message) {
  if (!std::holds_alternative<vmm::Exited>(message)) return;
  exited_ = true;
  report_progress();
}

// A channel closes before its Exited only when the session is ending, and the session will say why.
void SessionCell::lose(const std::string& reason) {
  closed_ = true;
  if (const auto session = session_.lock(); session && !is_closed()) session->end(Ending::failed(reason));
  report_progress();
}

void SessionCell::outlive_session() {
  catch_up();
  session_.reset();
  exited_ = closed_ = true;
  report_progress();
}

void SessionCell::report_progress() {
  if (exited_) retry_.cancel();
  if (exited_ && stopped_) later(std::exchange(stopped_, {}));
  if ((closed_ || !deadline_) && gone_) later(std::exchange(gone_, {}));
}

}  // namespace cordon::controller
