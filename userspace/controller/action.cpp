#include "userspace/controller/action.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "userspace/broker/from_policy.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::controller {
namespace {

using std::chrono::duration;

// Most actions end sooner than this, and so never pay for watching their pipes or measuring their memory.
constexpr std::chrono::milliseconds kFirstLook{2};
constexpr std::chrono::milliseconds kSecondLook{6};
// Lets the caller read its result before the processors turn to destroying one VM and making the next.
constexpr std::chrono::microseconds kPauseAfterAnswer{200};
constexpr std::size_t kOutputPerTurn = 256 << 10;
constexpr std::size_t kMostUnsupported = 64;
constexpr int kExitKilled = kExitSignalBase + SIGKILL;
constexpr int kExitCancelled = kExitSignalBase + SIGINT;

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

std::string size_text(std::uint64_t bytes) {
  constexpr std::uint64_t kMebibyte = 1 << 20;
  return bytes % kMebibyte ? fmt::format("{} bytes", bytes) : fmt::format("{} MiB", bytes / kMebibyte);
}

}  // namespace

Action::Action(Services& services, std::string id, Origin origin, ActionRequest request, ActionEvents events,
               Hooks hooks)
    : services_(services),
      origin_(std::move(origin)),
      request_(std::move(request)),
      events_(std::move(events)),
      hooks_(std::move(hooks)),
      context_{.action_id = std::move(id),
               .tool_call_id = request_.tool_call_id,
               .uid = origin_.caller.uid,
               .profile = request_.profile,
               .principal = origin_.principal,
               .agent = request_.agent,
               .conversation_id = request_.conversation_id,
               .traceparent = request_.traceparent},
      result_{.action_id = context_.action_id, .tool_call_id = context_.tool_call_id},
      input_(services.io, std::move(request_.stdin_text), request_.stdin_open),
      ledger_(services.io, services.log, context_, [this](const std::string& reason) { fail(reason); }),
      alarm_(services.io) {}

void Action::run(Plan plan) {
  plan_ = std::move(plan);
  context_.policy_sha256 = result_.policy_sha256 = plan_.policy->sha256();
  if (!plan_.output) return take_cell();
  services_.worker_for(origin_).compute_if(
      plan_.output->size() == OutputFolder::Size::kLarge, [folder = plan_.output] { folder->survey(); },
      [this, alive = weak_from_this()](auto&& surveyed) {
        if (alive.expired() || has_ended()) return;
        try {
          surveyed();
        } catch (const std::exception& error) {
          return refuse(Refusal::Cause::kSetUp, error.what());
        }
        take_cell();
      });
}

void Action::take_cell() {
  ticket_ = std::make_shared<Pool::Taker>([this](std::unique_ptr<Cell> cell, const std::string& failure) {
    if (!cell) return refuse(Refusal::Cause::kSetUp, failure);
    start(std::move(cell));
  });
  const std::shared_ptr<Pool> pool = plan_.pool;
  pool->take(ticket_);
}

void Action::start(std::unique_ptr<Cell> cell) {
  cell_ = std::move(cell);
  cell_->hand_to(*this);
  // A long action must not keep the ready cells of a policy that has been replaced.
  pool_ = std::exchange(plan_.pool, nullptr);
  result_.enforcers = plan_.confinement->enforcers;
  if (!plan_.output) {
    plan_.output = std::make_shared<OutputFolder>(origin_.caller, std::move(cell_->jail().private_output),
                                                  OutputFolder::Kind::kPrivate);
  }
  try {
    brokers_.emplace(services_, origin_.caller, request_, plan_.policy, ledger_,
                     [this](std::string_view type, const Json& fields) { record(type, fields); });
    monitor_.emplace(services_.enforcement, cell_->jail(), plan_.confinement, ledger_,
                     AccessMonitor::Options{!request_.is_program, [this] { return brokers_->last_call(); }});
    // The cell wakes and confines itself while the record is written.
    cell_->start(start_message());
    log_start();
  } catch (const std::exception& error) {
    return refuse(Refusal::Cause::kSetUp, error.what());
  }

  phase_ = Phase::kRunning;
  started_ = Clock::now();
  try {
    cell_->release();
  } catch (const Error& error) {
    set_up_failure_ = error.what();
    return fail(error.what());
  }
  input_.attach(std::move(cell_->jail().input));
  alarm_.set(std::min(kFirstLook, plan_.timeout), [this] {
    alarm_.set(std::min<Clock::duration>(kSecondLook, time_left()), [this] { supervise(); });
    watch_output();
  });
}

vmm::Start Action::start_message() {
  vmm::Start start = plan_.confinement->start_message();
  start.files = services_.egress.files(*plan_.policy);
  if (!plan_.working_directory.empty()) start.working_directory = plan_.working_directory;
  if (request_.is_program) {
    start.program = {request_.argv, action_environment(*plan_.policy, "")};
  } else {
    start.python = {request_.code, request_.filename, request_.argv,
                    broker::screen_settings(*plan_.policy, request_.screen)};
    if (start.python.argv.empty()) start.python.argv = {request_.filename.empty() ? "-c" : request_.filename};
  }
  return start;
}

void Action::log_start() {
  Json fields = Json::object();
  fields.get_ref<Json::object_t&>().reserve(8);
  fields["language"] = request_.is_program ? "program" : "python";
  fields["enforcers"] = result_.enforcers;
  fields["timeout_s"] = duration<double>(plan_.timeout).count();
  fields["pid"] = cell_->jail().init_pid;
  if (!request_.argv.empty()) fields["argv"] = request_.argv;
  if (!request_.filename.empty()) fields["filename"] = request_.filename;
  if (!request_.input.empty()) fields["input"] = request_.input;
  if (!request_.output.empty()) fields["output"] = request_.output;
  if (!request_.working_directory.empty()) fields["working_directory"] = request_.working_directory;
  services_.log.start_action(context_, request_.code, fields);
}

void Action::on_message(Cell&, vmm::CellMessage message) {
  const Overloaded handle{[this](vmm::Access& access) { monitor_->hear(std::move(access)); },
                          [this](vmm::Line& line) { monitor_->hear(line); },
                          [this](vmm::Unsupported& call) { note_unsupported(call.name); },
                          [this](vmm::Lane& lane) { brokers_->adopt(std::move(lane)); },
                          [this](vmm::NameService& request) { brokers_->adopt(std::move(request)); },
                          [this](vmm::Connect& request) { brokers_->adopt(std::move(request)); },
                          [this](vmm::Failed& failed) {
                            if (!ending_ || set_up_failure_) set_up_failure_ = shorten(failed.reason, 1024);
                            fail(set_up_failure_.value_or(""));
                          },
                          [this](vmm::Exited& exited) { exited_ = exited; },
                          [](auto&) {}};
  try {
    std::visit(handle, message);
  } catch (const std::exception& error) {
    fail(error.what());
  }
  if (std::holds_alternative<vmm::Exited>(message) && phase_ == Phase::kRunning) finish();
}

void Action::on_lost(Cell&, const std::string& reason) { fail(reason); }

void Action::note_unsupported(const std::string& name) {
  std::vector<std::string>& names = result_.unsupported;
  std::string shown = inert(shorten(name, 64));
  if (names.size() < kMostUnsupported && std::ranges::find(names, shown) == names.end())
    names.push_back(std::move(shown));
}

void Action::supervise() {
  if (time_left() <= Clock::duration::zero()) {
    return stop(
        {Status::kTimeout, kExitTimeout,
         fmt::format("the action reached its timeout of {:g} s", duration<double>(plan_.timeout).count())});
  }
  try {
    const std::uint64_t limit = plan_.policy->limits().memory;
    const MemoryCheck memory = memory_.check(cell_->jail().init_pid, limit);
    if (memory.exceeded)
      return stop(
          {Status::kMemory, kExitKilled, "the action passed its memory limit of " + size_text(limit)});
    alarm_.set(std::min(time_left(), memory.next), [this] { supervise(); });
  } catch (const std::exception& error) {
    return fail(error.what());
  }
  replace_cell();
}

void Action::replace_cell() {
  if (const auto pool = std::exchange(pool_, {}).lock()) pool->refill();
}

int Action::output_pipe(Stream stream) const {
  return (stream == Stream::kOut ? cell_->jail().output : cell_->jail().errors).get();
}

void Action::watch_output() {
  for (const Stream stream : {Stream::kOut, Stream::kError}) {
    std::optional<Watch>& watch = output_watches_.at(static_cast<std::size_t>(stream));
    watch.emplace(services_.io, output_pipe(stream), Watch::For::kReading, [this, stream, &watch] {
      if (!read_output(stream, kOutputPerTurn)) watch.reset();
    });
  }
}

bool Action::read_output(Stream stream, std::size_t most) {
  return read_pipe(output_pipe(stream), most, [&](std::string_view bytes) { take_output(stream, bytes); });
}

void Action::take_output(Stream stream, std::string_view bytes) {
  const std::uint64_t limit = plan_.policy->limits().output;
  const std::string_view kept = bytes.substr(0, limit - output_bytes_);
  output_bytes_ += kept.size();
  if (!events_.output) {
    (stream == Stream::kOut ? result_.out : result_.errors) += kept;
  } else if (!kept.empty()) {
    events_.output(stream, kept);
  }
  if (kept.size() == bytes.size()) return;
  result_.truncated = true;
  fail("the action passed its output limit of " + size_text(limit));
}

void Action::record(std::string_view type, const Json& fields) {
  try {
    services_.log.append(type, context_, fields);
  } catch (const Error& error) {
    fail(error.what());
  }
}

void Action::cancel(const std::string& reason) {
  if (phase_ != Phase::kWaiting) return stop({Status::kCancelled, kExitCancelled, reason});
  phase_ = Phase::kEnded;
  ticket_.reset();
  ending_ = {Status::kCancelled, kExitCancelled, reason};
  settle_status();
  record("action_refused", {{"error", reason}});
  alarm_.set({}, [this] { deliver_result(); });
}

void Action::refuse(Refusal::Cause cause, const std::string& message) {
  phase_ = Phase::kEnded;
  ticket_.reset();
  if (cell_) cell_->stop_listening();
  // An overloaded controller is not made to write a record for each request that it turns away.
  if (cause != Refusal::Cause::kBusy) record("action_refused", {{"error", message}});
  alarm_.set({}, [this, refusal = Refusal{cause, message}] { answer([&] { events_.refused(refusal); }); });
}

void Action::abandon() {
  if (phase_ != Phase::kRunning && phase_ != Phase::kStopping) return;
  cancel("the controller stopped");
  events_.output = {};
  conclude();
}

void Action::fail(const std::string& reason) { stop({Status::kError, kExitKilled, reason}); }

void Action::stop(Ending ending) {
  if (!ending_) ending_ = std::move(ending);
  if (phase_ != Phase::kRunning) return;
  phase_ = Phase::kStopping;
  alarm_.cancel();
  cell_->kill([this] { finish(); });
}

void Action::finish() {
  conclude();
  if (set_up_failure_) return answer([this] { events_.refused({Refusal::Cause::kSetUp, *set_up_failure_}); });
  collect_files();
}

// Completes the result and the log, once no guest process runs.
void Action::conclude() {
  // A pipe holds at most this much, so only a cell that lied about its end can supply more.
  constexpr std::size_t kLargestPipe = 64 << 20;
  phase_ = Phase::kEnded;
  result_.duration_ms = std::chrono::round<std::chrono::microseconds>(Clock::now() - started_).count() / 1e3;
  cell_->stop_listening();
  for (std::optional<Watch>& watch : output_watches_) watch.reset();
  read_output(Stream::kOut, kLargestPipe);
  read_output(Stream::kError, kLargestPipe);
  monitor_->finish();
  brokers_->finish();
  ledger_.flush();

  result_.tool_calls = brokers_->calls();
  result_.violations = ledger_.listed();
  result_.violations_omitted = ledger_.total();
  for (const Violation& violation : result_.violations) result_.violations_omitted -= violation.count;
  settle_status();
  log_end();
  // Losing the last record is a failure too.
  settle_status();
}

void Action::collect_files() {
  const OutputFolder::Size size = plan_.output->size();
  if (size == OutputFolder::Size::kEmpty) return deliver_result();
  alarm_.cancel();
  broker::OutputLimits limits;
  if (request_.file_content.value_or(plan_.output->is_private()))
    limits.content_bytes = plan_.policy->limits().output;
  services_.worker_for(origin_).compute_if(
      size == OutputFolder::Size::kLarge, [folder = plan_.output, limits] { return folder->collect(limits); },
      [this](auto&& collected) {
        try {
          broker::OutputFiles found = collected();
          for (broker::OutputFile& file : found.files)
            result_.files.push_back(
                {std::move(file.path), file.size, std::string(file.media_type), std::move(file.content)});
          result_.files_truncated = found.truncated;
        } catch (const std::exception&) {
          result_.files_truncated = true;
        }
        deliver_result();
      });
}

void Action::deliver_result() {
  answer([this] { events_.finished(std::move(result_)); });
}

void Action::settle_status() {
  if (set_up_failure_) ending_ = {Status::kError, kExitRefused, *set_up_failure_};
  if (!ending_ && brokers_->blocked())
    ending_ = {Status::kBlocked, kExitBlocked, "the screen blocked the code"};
  if (ending_) {
    result_.status = ending_->status;
    result_.exit_code = ending_->exit_code;
    result_.reason = ending_->reason;
    return;
  }
  result_.signal = exited_.signal & 0x7f;
  result_.exit_code = result_.signal ? kExitSignalBase + result_.signal : exited_.code & 0xff;
  result_.status = result_.exit_code == 0 ? Status::kOk : Status::kError;
}

void Action::log_end() {
  Json fields = Json::object();
  fields.get_ref<Json::object_t&>().reserve(8);
  fields["status"] = status_name(result_.status);
  fields["exit_code"] = result_.exit_code;
  fields["duration_ms"] = result_.duration_ms;
  fields["violations"] = ledger_.total();
  fields["tool_calls"] = result_.tool_calls.size();
  if (result_.truncated) fields["truncated"] = true;
  if (!result_.reason.empty()) fields["error"] = result_.reason;
  if (!result_.unsupported.empty()) fields["unsupported"] = result_.unsupported;
  record("action_end", fields);
}

void Action::answer(const std::function<void()>& reply) {
  reply();
  events_ = {};
  input_.close();
  const auto pool = pool_.lock();
  const bool in_a_hurry = !pool || pool->ready_cells() == 0;
  alarm_.set(in_a_hurry ? Clock::duration() : kPauseAfterAnswer, [this] { tear_down(); });
  hooks_.answered(*this);
}

void Action::tear_down() {
  replace_cell();
  const auto report_gone = [this] { std::exchange(hooks_.gone, {})(*this); };
  if (!cell_) return report_gone();
  // Whoever lets go of the private file system last has to free it, which takes long when it is full.
  services_.housekeeper.run([output = plan_.output, unused = cell_->jail().private_output.release()] {
    output->release();
    if (unused >= 0) ::close(unused);
  });
  cell_->kill(report_gone);
}

}  // namespace cordon::controller
