#include "userspace/audit/sinks/sink.hpp"

#include <sys/resource.h>

#include "base/error.hpp"
#include "userspace/audit/sinks/write_off.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/thread.hpp"

namespace cordon::audit {

namespace {

// Polling costs the writers nothing, where a file watch would tax each write.
constexpr std::chrono::milliseconds kIdlePause(100);
constexpr std::chrono::milliseconds kSaveInterval(250);
constexpr std::chrono::seconds kDeletionCheckInterval(2);

// The failure has been counted and waited out already.
class GaveUp : public std::exception {};

// After a power cut or a restore, other records may stand where the position points.
void resume_after(Cursor& cursor, const Position& sent) {
  if (sent.seq == 0) return;
  cursor.seek(sent.place);
  Record record;
  const auto line = cursor.next();
  if (line && record.parse(*line) && record.seq() == sent.seq && record[Field::kId] == sent.id) return;
  cursor.seek_segment_of(sent.seq);
}

}  // namespace

std::chrono::duration<double> backlog_age(const Store& store, const Position& delivered) {
  Cursor cursor(store);
  resume_after(cursor, delivered);
  Record record;
  while (const auto line = cursor.next()) {
    if (record.parse(*line)) return std::max(now() - record.time(), {});
  }
  return {};
}

Sink::Sink(Log& log, SinkConfig config, std::unique_ptr<Sink> replaced)
    : log_(log),
      config_(std::move(config)),
      store_(log.path()),
      files_(store_, config_.name),
      replaced_(std::move(replaced)) {
  status_.state.delivered = files_.load().delivered;
  thread_ = start_thread([this](const std::stop_token& stop) { run(stop); });
}

Sink::~Sink() { stop(); }

void Sink::stop() {
  stopped_ = true;
  thread_.request_stop();
  finish();
}

SinkStatus Sink::status() const {
  const std::lock_guard guard(mutex_);
  return status_;
}

void Sink::run(const std::stop_token& stop) {
  setpriority(PRIO_PROCESS, gettid(), 10);  // actions come first
  replaced_.reset();
  for (bool again = true; again;) {
    try {
      pump(stop);
      again = false;
    } catch (const GaveUp&) {
      again = false;
    } catch (const std::exception& error) {
      again = wait_out(error.what(), backoff_.next());
    }
  }
  claim_.reset();
  ended_.set_value();
}

bool Sink::wait_out(const std::string& error, std::chrono::milliseconds pause) {
  if (!stopped_) {
    if (error != status_.state.error)
      std::fprintf(stderr, "cordon: sink %s: %s\n", name().c_str(), printable(error).c_str());
    const std::lock_guard guard(mutex_);
    status_.state.error = error;
    ++status_.failures;
  }
  try {
    save(true);
  } catch (const Error&) {  // an old position only repeats events
  }
  return pause_for(pause, finishing_.get_token());
}

void Sink::save(bool now) {
  const SinkState& state = status_.state;
  const auto time = std::chrono::steady_clock::now();
  if (!claim_ || (state.delivered.id == saved_.delivered.id && state.error == saved_.error)) return;
  if (!now && time - saved_at_ < kSaveInterval) return;
  files_.save(state);
  saved_ = state;
  saved_at_ = time;
}

// The position is about to move on, and is the only evidence.
void Sink::report_cut(const Position& sent) try {
  if (sent.seq == 0 || sent.id == reported_cut_ || !is_cut_off(store_, sent)) return;
  reported_cut_ = sent.id;
  log_.append(GapEntry()
                  .set(Field::kReason, "the log no longer has record " + std::to_string(sent.seq) +
                                           ", which the sink was sent")
                  .set(Field::kSink, name()));
} catch (const Error&) {  // the log counts it
}

void Sink::report_missed(std::uint64_t after, std::uint64_t next) {
  if (after == 0 || next <= after + 1 || next <= missed_through_) return;
  missed_through_ = next;
  try {
    log_.append(GapEntry()
                    .set(Field::kReason, "records were gone before the sink could send them")
                    .set(Field::kSink, name())
                    .set(Field::kCount, next - after - 1));
  } catch (const Error&) {  // the log counts it, and a full disk is no reason to hold back the rest
  }
}

void Sink::report_deleted_set_aside() try {
  const auto time = std::chrono::steady_clock::now();
  if (time < next_deletion_check_) return;
  next_deletion_check_ = time + kDeletionCheckInterval;
  const std::vector<std::uint64_t> segments = store_.rotated_segments();
  const std::uint64_t oldest = segments.empty() ? status_.state.delivered.place.segment : segments[0];
  if (oldest == oldest_segment_) return;
  write_off_deleted(log_, name());
  oldest_segment_ = oldest;
} catch (const Error&) {  // they stay on the list until the gap can be written
}

void Sink::pump(const std::stop_token& stop) {
  if (!claim_) {
    Fd claim = files_.try_claim();
    if (!claim) throw Error("another process is delivering to this sink");
    saved_ = {files_.load().delivered};
    files_.save(saved_);  // retention waits for every sink that has a position
    claim_ = std::move(claim);
    const std::lock_guard guard(mutex_);
    status_.state = saved_;
  }
  Sender sender(store_, config_, stop, [this](const std::string& error, std::chrono::milliseconds pause) {
    if (!wait_out(error, pause)) throw GaveUp();
  });
  Cursor cursor(store_);
  Position read = status_.state.delivered;
  report_cut(read);
  resume_after(cursor, read);
  const auto gather = [&] {
    Batch batch;
    Record record;
    for (std::optional<std::string_view> line;
         !batch.full() && !stop.stop_requested() && (line = cursor.next());) {
      if (!record.parse(*line)) continue;
      report_missed(read.seq, record.seq());
      read.seq = record.seq();
      read.id = record[Field::kId];
      read.place = cursor.place();
      sender.add(batch, record, read.place.segment);
    }
    return batch;
  };
  report_deleted_set_aside();
  std::future<Batch> next;
  while (!stop.stop_requested()) {
    // Only a batch that is gathered after the request to finish can be the last.
    const bool finishing = finishing_.stop_requested() && !next.valid();
    Batch batch = next.valid() ? next.get() : gather();
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): gathering the next batch moves `read` on.
    const Position sent = read;
    // With a backlog, the next batch is made while the receiver works on this one.
    const bool more = batch.full();
    if (more) next = std::async(std::launch::async, gather);
    const Sender::Delivery delivery = sender.deliver(std::move(batch));
    files_.add_set_aside(delivery.set_aside);
    const std::optional<Position> settled = sender.settle(sent, finishing && !more);
    {
      const std::lock_guard guard(mutex_);
      status_.sent += delivery.taken;
      status_.set_aside += count_of(delivery.set_aside);
      if (settled) status_.state.delivered = *settled;
      if (settled && (delivery.taken > 0 || delivery.set_aside.empty())) status_.state.error.clear();
    }
    if (settled) backoff_.reset();
    try {
      save(finishing && !more);
    } catch (const Error&) {  // with the disk full, the feed matters all the more
      if (finishing) throw;
    }
    if (more) continue;
    report_deleted_set_aside();
    if (finishing) return;
    pause_for(kIdlePause, finishing_.get_token());
  }
  save(true);
}

}  // namespace cordon::audit
