#include "userspace/controller/action.hpp"

#include <algorithm>

#include "userspace/common/text.hpp"
#include "userspace/controller/environment.hpp"
#include "userspace/controller/session.hpp"
#include "userspace/controller/standard_streams.hpp"

namespace cordon::controller {
namespace {

// Lets the caller read its result before the processors turn to destroying one VM and making the next.
constexpr std::chrono::microseconds kPauseAfterAnswer{200};
constexpr std::size_t kMostUnsupported = 64;

}  // namespace

Action::Action(Services& services, Origin origin, ActionRequest request, ActionEvents events, Hooks hooks)
    : Job(services, origin, request),
      origin_(std::move(origin)),
      request_(std::move(request)),
      events_(std::move(events)),
      hooks_(std::move(hooks)),
      result_{.action_id = context_.action_id, .tool_call_id = context_.tool_call_id},
      input_(services.io, std::move(request_.stdin_text), request_.stdin_open),
      next_step_(services.io) {}

void Action::run(Plan plan) {
  plan_ = std::move(plan);
  context_.policy_sha256 = result_.policy_sha256 = plan_.policy->sha256();
  session_ ? session_->advance() : proceed();
}

void Action::inherit(const SessionTerms& terms) {
  terms.fill_in(request_);
  context_.profile = request_.profile;
}

void Action::run(Plan plan, std::shared_ptr<Session> session) {
  session_ = std::move(session);
  context_.session_id = session_->context().session_id;
  result_.session = session_->join(*this);
  // The interpreter was confined once and for all.
  if (request_.runtime == &kPythonRuntime) plan.confinement = session_->confinement();
  run(std::move(plan));
}

void Action::proceed() {
  try {
    if (session_ && !plan_.output) plan_.output = session_->private_output();
  } catch (const Error& error) {
    return end(Ending::refused(error.what()));
  }
  if (!plan_.output || plan_.output->size() == OutputFolder::Size::kEmpty) return find_cell();
  services_.worker_for(origin_).compute_if(
      plan_.output->size() == OutputFolder::Size::kLarge, [folder = plan_.output] { folder->survey(); },
      [this, alive = weak_from_this()](auto&& surveyed) {
        if (alive.expired() || has_ended()) return;
        try {
          surveyed();
        } catch (const std::exception& error) {
          return end(Ending::refused(error.what()));
        }
        find_cell();
      });
}

void Action::find_cell() {
  if (!session_) return run_in(plan_.pool);
  auto cell = expect_from([this] { return session_->take_cell(*this); });
  cell ? start(std::move(cell.value())) : end(Ending::refused(cell.error()));
}

void Action::on_start(LiveCell& cell) {
  // A long action must not keep the ready cells of a policy that has been replaced.
  pool_ = std::exchange(plan_.pool, nullptr);
  result_.enforcers = plan_.confinement->enforcers;
  if (!plan_.output) {
    plan_.output = std::make_shared<OutputFolder>(origin_.caller, std::move(cell.jail().private_output),
                                                  OutputFolder::Kind::kPrivate);
  }
  labels_.emplace(services_, *this, origin_,
                  session_ ? session_->labels()->of_cell()
                           : std::make_shared<CellLabels>(services_.enforcement, plan_.confinement),
                  request_.labels);
  brokers_.emplace(services_, origin_.caller, request_, plan_.policy, ledger_, *labels_,
                   session_ ? session_->host_names() : nullptr);

  vmm::Start start = plan_.confinement->start_message();
  if (!session_) start.files = services_.egress.files(*plan_.policy);
  if (!plan_.working_directory.empty()) start.working_directory = plan_.working_directory;
  start.cwd = request_.cwd;
  choose_standard_streams(start, request_, input_.has_input());
  request_.runtime->set_task(start, request_, plan_);
  // The cell wakes and confines itself while the record is written, and runs nothing unless it is.
  cell.start(plan_.confinement, std::move(start),
             {plan_.timeout, plan_.policy->limits().memory, plan_.policy->limits().cpu_cap(),
              first_loss(*plan_.confinement, plan_.timeout)});
  if (input_.has_input() || request_.tty) input_.attach(std::move(cell.jail().input));
  record(
      start_entry(), [](std::string why) { return Ending::refused(std::move(why)); },
      [this] {
        labels_->log_requested();
        release();
      });
}

void Action::on_message(vmm::CellMessage message) {
  if (const auto* call = std::get_if<vmm::Unsupported>(&message)) return note_unsupported(call->name);
  brokers_->adopt(std::move(message));
}

void Action::resize(vmm::TerminalSize size) {
  if (!request_.tty || has_ended()) return;
  request_.tty = size;
  if (cell_) resize_terminal(cell_->jail(), size);
}

void Action::note_unsupported(const std::string& name) {
  std::vector<std::string>& names = result_.unsupported;
  std::string shown = printable(shorten(name, 64));
  if (names.size() < kMostUnsupported && std::ranges::find(names, shown) == names.end())
    names.push_back(std::move(shown));
}

void Action::add_violation(Violation violation) {
  labels_->explain(violation);
  violation.after_call = brokers_->last_call();
  if (request_.runtime->reports_lines && !violation.trial)
    return ledger_.add_before_line(std::move(violation));
  ledger_.add(std::move(violation));
}

void Action::on_output(Stream stream, std::string_view bytes) {
  if (!labels_->catch_up()) return;
  const std::uint64_t limit = plan_.policy->limits().output;
  const std::string_view kept = bytes.substr(0, limit - output_bytes_);
  output_bytes_ += kept.size();
  if (!events_.output) {
    (stream == Stream::kOut ? result_.out : result_.errors) += kept;
  } else if (!kept.empty()) {
    const std::vector<HeldLabel>& held = labels_->listed();
    if (events_.labelled && std::exchange(streamed_labels_, held.size()) != held.size())
      events_.labelled(held);
    events_.output(stream, kept);
  }
  if (kept.size() == bytes.size()) return;
  result_.truncated = true;
  end(Ending::too_much_output(limit));
}

void Action::on_late_output(std::string_view bytes) try {
  if (!session_ || session_->is_ending() || !has_run()) return;
  if (!background_output_) {
    background_output_.emplace(origin_.caller, session_->private_output_fd(), context_.action_id,
                               plan_.policy->limits().output - output_bytes_);
    session_->note_background_output(background_output_->path());
  }
  background_output_->add(bytes);
} catch (const Error&) {  // the guest has taken the name, or closed its /tmp
}

// An interrupt does not end the wait for a tool.
void Action::on_stop() {
  if (session_) soon([](Action& self) { self.brokers_->finish_tools(); });
}

// Unlike an alarm, this makes no system call.
void Action::soon(std::function<void(Action&)> step) {
  defer(services_.io, [weak = weak_from_this(), step = std::move(step)] {
    if (const auto self = weak.lock()) step(*self);
  });
}

// An action's threads end only with the interpreter.
void Action::give_up(const std::string& reason) {
  if (session_) session_->end(Ending::failed(reason));
  if (!session_ || !has_ended()) end(Ending::failed(reason));
}

std::optional<Ending> Action::ending_if_due() const {
  return has_started() ? cell_->ending_if_due() : std::nullopt;
}

void Action::abandon() {
  events_ = {};
  if (is_collecting_) log_end();
  if (has_started() && !has_ended()) {
    end(Ending::cancelled("the controller stopped"));
    cell_->finish();
  }
  if (!session_ || !has_run()) return;
  brokers_->finish();
  ledger_.flush();
}

void Action::on_end() {
  if (session_) {
    session_->note_end(*this);
    result_.session->ended = session_->why_ended();
  }
  if (!has_run()) {
    // The caller may still be inside Runner::start.
    const auto answer_soon = [this] { next_step_.set({}, [this] { answer(); }); };
    // An overloaded controller is not made to write a record for each request that it turns away.
    if (ending().refusal == Refusal::Cause::kBusy) return answer_soon();
    return record(audit::ActionRefusedEntry().set(audit::Field::kError, ending().reason), Ending::failed,
                  answer_soon);
  }
  result_.duration_ms = std::chrono::round<std::chrono::microseconds>(cell_->run_time()).count() / 1e3;
  // The brokers may still add violations, and outside a session action_end is the action's last record.
  session_ ? brokers_->catch_up() : brokers_->finish();
  const bool has_kept_labels = labels_->catch_up();
  result_.labels = labels_->listed();
  policy::Usage usage = brokers_->usage();
  usage.duration_ms = static_cast<std::uint64_t>(result_.duration_ms);
  usage.output_bytes = output_bytes_;
  for (Violation& overrun : trial_overruns(*plan_.policy, usage)) ledger_.add(std::move(overrun));
  ledger_.flush();
  if (brokers_->blocked()) end(Ending::blocked());
  result_.tool_calls = brokers_->calls();
  result_.violations = ledger_.listed();
  result_.violations_omitted = ledger_.total();
  for (const Violation& violation : result_.violations) result_.violations_omitted -= violation.count;
  if (session_) add_background_news();
  if (request_.is_notebook() && has_kept_labels) result_.results = brokers_->take_results();
  events_.finished&& has_kept_labels ? collect_files() : log_end();
}

void Action::log_end() {
  is_collecting_ = false;
  record(end_entry(), Ending::failed, [this] {
    if (events_.finished) answer();
  });
}

void Action::add_background_news() {
  ledger_.take_unreported();
  if (request_.moves_file) return;
  for (Violation& late : session_->take_late_violations(this)) result_.violations.push_back(std::move(late));
  result_.session->background_output = session_->take_background_output();
}

std::vector<Violation> Action::take_late_violations() {
  if (!has_run()) return {};
  cell_->catch_up();
  leave_soon();
  return ledger_.take_unreported();
}

audit::Entry Action::start_entry() const {
  using enum audit::Field;
  audit::ActionStartEntry entry;
  entry.code = request_.code;
  entry.set(kLanguage, request_.runtime->name)
      .set(kEnforcers, result_.enforcers)
      .set(kTimeout, std::chrono::duration<double>(plan_.timeout).count())
      .set(kPid, pid())
      .set(kRecorded, plan_.policy->recording().allowed_access ? "all" : "effects")
      .set(kArgv, request_.argv)
      .set(kHeldLabels, labels_->names())
      .set(kFilename, request_.filename)
      .set(kInput, request_.input)
      .set(kOutput, request_.output)
      .set(kWorkspace, request_.workspace)
      .set(kCwd, request_.cwd)
      .set(kEnvNames, variable_names(request_))
      .set(kWorkingDirectory, request_.working_directory);
  if (!request_.runtime->takes_code) entry.set(kProgram, request_.argv.at(0));
  return entry;
}

audit::Entry Action::end_entry() const {
  using enum audit::Field;
  const Ending ended = ending();
  return audit::ActionEndEntry()
      .set(kStatus, status_name(ended.status))
      .set(kExitCode, ended.exit_code)
      .set(kDurationMs, result_.duration_ms)
      .set(kViolations, ledger_.total())
      .set(kToolCalls, result_.tool_calls.size())
      .set(kTruncated, result_.truncated)
      .set(kError, ended.reason)
      .set(kUnsupported, result_.unsupported);
}

void Action::collect_files() {
  const OutputFolder::Size size = plan_.output->size();
  if (size == OutputFolder::Size::kEmpty || ending().refusal) return log_end();
  broker::OutputLimits limits;
  if (request_.file_content.value_or(plan_.output->is_private()))
    limits.content_bytes = plan_.policy->limits().output;
  // A private /output goes with its guest.
  const bool is_last_chance = limits.content_bytes != 0 && plan_.output->is_private() &&
                              request_.session.empty() && !request_.files_optional;
  is_collecting_ = true;
  services_.worker_for(origin_).compute_if(
      size == OutputFolder::Size::kLarge, [folder = plan_.output, limits] { return folder->collect(limits); },
      [this, is_last_chance, limits](auto&& collected) {
        if (!is_collecting_) return;
        try {
          broker::OutputFiles found = collected();
          for (broker::OutputFile& file : found.files)
            result_.files.push_back(
                {std::move(file.path), file.size, std::string(file.media_type), std::move(file.content)});
          result_.files_truncated = found.truncated;
        } catch (const std::exception&) {
          result_.files_truncated = true;
        }
        if (is_last_chance && result_.files_truncated && ending().status == Status::kOk) {
          const auto left_out = std::ranges::find(result_.files, false,
                                                  [](const auto& file) { return file.content.has_value(); });
          end(Ending::lost_files(left_out == result_.files.end() ? "" : left_out->path,
                                 limits.content_bytes));
        }
        log_end();
      });
}

void Action::answer() {
  Ending ended = ending();
  if (ended.refusal) {
    events_.refused({*ended.refusal, std::move(ended.reason)});
  } else {
    result_.status = ended.status;
    result_.exit_code = ended.exit_code;
    result_.signal = ended.signal;
    result_.reason = std::move(ended.reason);
    if (session_ && !result_.session->ended.empty()) {
      const std::string loss = "the session ended: " + result_.session->ended;
      if (result_.reason != loss) result_.reason += (result_.reason.empty() ? "" : "; ") + loss;
      result_.reason += ", and its state is lost";
    }
    events_.finished(std::move(result_));
  }
  events_ = {};
  input_.close();
  if (const auto pool = pool_.lock(); pool && pool->ready_cells() > 0) {
    next_step_.set(kPauseAfterAnswer, [this] { tear_down(); });
  } else {
    soon(&Action::tear_down);
  }
  hooks_.answered(*this);
}

void Action::refill_pool() {
  if (const auto pool = std::exchange(pool_, {}).lock()) pool->refill();
}

void Action::leave_soon() {
  if (!has_tasks_) next_step_.set({}, [this] { leave_session(); });
}

// A later turn may be using a connection that this one opened.
void Action::leave_session() {
  if (brokers_ && brokers_->has_connections() && !session_->has_ended()) return;
  if (brokers_) brokers_->finish();
  if (cell_) cell_->catch_up();
  session_->leave(*this);
  std::exchange(hooks_.gone, {})(*this);
}

void Action::tear_down() {
  if (session_) {
    plan_.output.reset();
    const auto leave = [this] {
      has_tasks_ = false;
      leave_session();
    };
    return cell_ ? cell_->destroy(leave) : leave();
  }
  refill_pool();
  const auto report_gone = [this] { std::exchange(hooks_.gone, {})(*this); };
  if (!cell_) return report_gone();
  // Whoever lets go of the private file system last has to free it, which takes long when it is full.
  services_.housekeeper.run([output = plan_.output, unused = cell_->jail().private_output.release()] {
    output->release();
    if (unused >= 0) ::close(unused);
  });
  cell_->destroy(report_gone);
}

}  // namespace cordon::controller
