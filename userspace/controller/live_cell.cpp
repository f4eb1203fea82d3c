#include "userspace/controller/live_cell.hpp"

#include <utility>

#include "base/error.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/job.hpp"

namespace cordon::controller {
namespace {

// Most actions end sooner than this, and so never pay for watching their pipes or replacing their cell.
constexpr std::chrono::milliseconds kFirstLook{2};
constexpr std::chrono::milliseconds kSecondLook{6};
constexpr std::size_t kOutputPerTurn = 256 << 10;
// A pipe holds at most this much, so only a cell that lied about its end can supply more.
constexpr std::size_t kLargestPipe = 64 << 20;

}  // namespace

LiveCell::LiveCell(Services& services, std::unique_ptr<Cell> cell, Job& job)
    : services_(services),
      job_(job),
      cell_(std::move(cell)),
      is_shared_(cell_->share()),
      alarm_(services.io),
      deadline_(services.io) {
  cell_->hand_to(*this);
}

void LiveCell::start(std::shared_ptr<const Confinement> confinement, vmm::Start start, Limits limits) {
  timeout_ = limits.timeout;
  loss_ = std::move(limits.loss);
  limits_ = {.memory = limits.memory,
             .disk = start.disk_limit,
             .tasks = start.process_limit,
             .milli_cpus = limits.milli_cpus,
             .may_idle = limits.may_idle};
  // The kernel has the policy before the cell is told that the kernel enforces it.
  monitor_.emplace(services_, *cell_, std::move(confinement), job_);
  if (const ActionLabels* labels = job_.labels(); labels && labels->of_cell()->shared())
    start.labels = duplicate(labels->of_cell()->board().locks);
  cell_->start(std::move(start));
}

void LiveCell::release() {
  released_ = Clock::now();
  limits_.deadline = released_ + timeout_;
  if (loss_) {
    const Time today = now();
    limits_.deadline = std::min(limits_.deadline, Clock::now() + (loss_->time - today));
  }
  cell_->release(limits_);
  if (is_shared_) {
    deadline_.set(timeout_, [this] {
      // A controller that was stopped has yet to hear of an action that ended in time.
      cell_->catch_up();
      if (!finished_) job_.end(ending_at_deadline());
    });
  }
  alarm_.set(kFirstLook, [this] {
    alarm_.set(kSecondLook, [this] { job_.on_still_running(); });
    monitor_->keep_reading();
    watch_output(Stream::kOut);
    watch_output(Stream::kError);
  });
}

void LiveCell::on_message(Cell&, vmm::CellMessage message) {
  if (const auto* exited = std::get_if<vmm::Exited>(&message)) {
    exit_ = *exited;
    // A cell that is being killed is not taken at its word.
    if (stopping_) return;
    std::optional<Ending> imposed = imposed_ending(exit_);
    return imposed ? job_.end(std::move(*imposed)) : finish();
  }
  try {
    if (auto* access = std::get_if<vmm::Access>(&message)) return monitor_->hear(std::move(*access));
    if (const auto* line = std::get_if<vmm::Line>(&message)) return monitor_->hear(*line);
    if (const auto* entry = std::get_if<vmm::JournalEntry>(&message)) return monitor_->hear(*entry);
    if (const auto* failed = std::get_if<vmm::Failed>(&message))
      return job_.end(Ending::refused(shorten(failed->reason, 1024)));
    job_.on_message(std::move(message));
  } catch (const std::exception& error) {
    job_.end(Ending::failed(error.what()));
  }
}

void LiveCell::on_lost(Cell&, const std::string& reason) {
  if (released_ == Clock::time_point()) return job_.end(Ending::refused(reason));
  job_.end(imposed_ending(std::nullopt).value_or(Ending::failed(reason)));
}

std::optional<Ending> LiveCell::imposed_ending(const std::optional<vmm::Exited>& exit) try {
  const std::optional<vmm::CellVerdict> verdict = cell_->verdict(exit);
  if (!verdict) return std::nullopt;
  if (verdict->limit == vmm::Limit::kTime) return ending_at_deadline();
  if (verdict->limit == vmm::Limit::kMemory) return Ending::out_of_memory(limits_.memory);
  return Ending::failed(verdict->failure);
} catch (const Error& error) {
  return Ending::failed(error.what());
}

Ending LiveCell::ending_at_deadline() const {
  return loss_ && limits_.deadline < released_ + timeout_ ? Ending::failed(loss_->why)
                                                          : Ending::timed_out(timeout_);
}

std::optional<Ending> LiveCell::ending_if_due() const {
  if (Clock::now() < limits_.deadline) return std::nullopt;
  return ending_at_deadline();
}

void LiveCell::watch_output(Stream stream) {
  std::optional<Watch>& watch = output_watches_.at(static_cast<std::size_t>(stream));
  watch.emplace(services_.io, pipe_of(stream), Watch::For::kReading, [this, stream, &watch] {
    if (!read_output(stream, kOutputPerTurn)) watch.reset();
  });
}

// Reads until the pipe is empty or `most` bytes have come. Returns false at its end.
bool LiveCell::read_output(Stream stream, std::size_t most) {
  char block[65536];
  for (std::size_t total = 0; total < most; total += sizeof block) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(pipe_of(stream), block, sizeof block));
    if (count <= 0) return count < 0 && errno == EAGAIN;
    const std::string_view bytes(block, count);
    finished_ ? job_.on_late_output(bytes) : job_.on_output(stream, bytes);
    if (count < std::ssize(block)) break;
  }
  return true;
}

void LiveCell::stop() {
  if (std::exchange(stopping_, true)) return;
  alarm_.cancel();
  cell_->kill([this] { finish(); });
}

void LiveCell::finish() {
  // What is read below can still end the job, by passing a limit, but there is nothing left to stop.
  stopping_ = true;
  alarm_.cancel();
  deadline_.cancel();
  if (!is_shared_) cell_->stop_listening();
  for (std::optional<Watch>& watch : output_watches_) watch.reset();
  read_output(Stream::kOut, kLargestPipe);
  read_output(Stream::kError, kLargestPipe);
  finished_ = true;
  monitor_->finish();
  job_.conclude(exit_);
}

void LiveCell::destroy(std::function<void()> gone) {
  if (is_shared_ && finished_) alarm_.set(kFirstLook, [this] { watch_late_output(); });
  if (!is_shared_ || !monitor_) return cell_->destroy(std::move(gone));
  cell_->destroy([this, gone = std::move(gone)] {
    monitor_->settle();
    for (const Stream stream : {Stream::kOut, Stream::kError}) read_output(stream, kLargestPipe);
    gone();
  });
}

// A background job must not block on what it prints. The pause bounds the cost of a flood.
void LiveCell::watch_late_output() {
  for (const Stream stream : {Stream::kOut, Stream::kError}) {
    std::optional<Watch>& watch = output_watches_.at(static_cast<std::size_t>(stream));
    if (watch || pipe_of(stream) < 0) continue;
    watch.emplace(services_.io, pipe_of(stream), Watch::For::kReading, [this, stream, &watch] {
      watch.reset();
      if (!read_output(stream, kOutputPerTurn))
        return (stream == Stream::kOut ? jail().output : jail().errors).reset();
      alarm_.set(kFirstLook, [this] { watch_late_output(); });
    });
  }
}

void LiveCell::catch_up() {
  cell_->catch_up();
  if (monitor_) monitor_->catch_up();
}

}  // namespace cordon::controller
