#include "userspace/audit/log.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <filesystem>
#include <list>
#include <thread>

#include "base/error.hpp"
#include "userspace/audit/chain.hpp"
#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/retention.hpp"
#include "userspace/audit/thread.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/loop.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

constexpr std::chrono::seconds kRetentionInterval(60);
constexpr std::size_t kMaxBacklogBytes = 128 << 20;
// The backlog is written in turns, between which the controller and the other processes get the log.
constexpr int kRecordsPerTurn = 64;
constexpr std::chrono::microseconds kShortestPause(50), kLongestPause(10'000);

Members members_of(const ActionContext& action) {
  using enum Field;
  Members members;
  // A session's own records belong to no action.
  if (!action.action_id.empty() || action.session_id.empty()) {
    members.add(kActionId, action.action_id);
    members.add(kToolCallId, action.tool_call_id);
  }
  members.add(kUid, action.uid);
  members.add(kPolicySha256, action.policy_sha256);
  for (const auto& [field, text] : {std::pair{kProfile, &action.profile},
                                    {kPrincipal, &action.principal},
                                    {kSessionId, &action.session_id},
                                    {kAgent, &action.agent},
                                    {kConversationId, &action.conversation_id},
                                    {kTraceparent, &action.traceparent}})
    if (!text->empty()) members.add(field, *text);
  return members;
}

// Nothing has run, so nobody need wait without end for the record.
bool can_be_refused(Type type) { return type == Type::kActionStart || type == Type::kActionRefused; }

}  // namespace

// The chain, the records that wait for its lock, and the threads that see to both. `mutex` guards it all, and
// is never held while waiting for another process or for a sync.
class Log::Writer {
 public:
  Writer(const std::string& path, LogOptions options)
      : store(path),
        chain(store, options.host.empty() ? this_host() : options.host, options.sync_interval.count() > 0),
        options_(std::move(options)) {
    if (chain.try_lock()) chain.unlock();  // finds out early what is wrong with the log
    if (options_.sync_interval.count() > 0)
      housekeeper_ = start_thread([this](const std::stop_token& stop) { keep_house(stop); });
  }

  bool append(Members members, const Entry& entry, Written later) {
    members.add(entry.members);
    std::unique_lock guard(mutex);
    Waiting record{entry.type, std::move(members), private_text(entry)};
    const bool written = backlog_.empty() && try_write(record, entry.code);
    if (!written) queue(std::move(record), entry.code, std::move(later));
    after_writing(guard);
    return written;
  }

  ~Writer() {
    housekeeper_ = {};
    if (posture_) attempt([this] { append({}, stop_entry(), {}); });
  }

  void announce(const Members& posture) {
    std::unique_lock guard(mutex);
    const bool first = !posture_;
    posture_ = posture;
    next_heartbeat_ = std::min(next_heartbeat_, Clock::now() + options_.heartbeat);
    guard.unlock();
    if (!first) return;
    using enum Field;
    ControllerStartEntry start;
    start.set(kControllerId, id_).set(kRelease, CORDON_VERSION).set(kPid, getpid());
    start.set(kHeartbeat, std::chrono::duration<double>(options_.heartbeat).count()).members.add(posture);
    append({}, start, {});
  }

  const Store store;
  std::mutex mutex;
  Chain chain;
  std::string failure;

 private:
  struct Waiting {
    Type type;
    Members members;
    std::string private_text;
    std::string code;
    Written later;
    std::size_t bytes = 0;
    std::optional<Error> error;
  };

  Entry stop_entry() const {
    return ControllerStopEntry().set(Field::kControllerId, id_).set(Field::kStatus, "ok");
  }

  // The salt keeps a reader of the log from guessing a short secret by its hash.
  std::string private_text(const Entry& entry) {
    if (entry.private_members.size() == 0) return {};
    if (salt_.empty()) salt_ = new_id();
    return fmt::format("{{\"salt\":\"{}\"{}}}", salt_, entry.private_members.text());
  }

  // False if another process has the lock.
  bool try_write(Waiting& record, std::string_view code) {
    try {
      const std::unique_lock locked(chain, std::try_to_lock);
      if (!locked) return false;
      stalled_ = false;
      if (record.type != Type::kRetention && chain.segment_bytes() >= options_.rotate_bytes) {
        chain.rotate();
        retention_due_ = {};
      }
      report_losses();
      keep_apart(record.members, code, kKeptCode);
      keep_apart(record.members, record.private_text, kKeptPrivate);
      chain.append({record.type, std::move(record.members)});
    } catch (const Error& error) {
      throw lose(error.what());
    }
    failure.clear();
    return true;
  }

  void keep_apart(Members& members, std::string_view text, KeptFields fields) {
    if (text.empty()) return;
    const std::string sha256 = sha256_hex(text);
    members.add(fields.sha256, sha256);
    members.add(fields.bytes, text.size());
    if (options_.keep_code) members.add(fields.offset, chain.keep_code(sha256, text));
  }

  Error lose(const std::string& cause) {
    ++lost_;
    failure = cause;
    return Error("the audit log cannot be written: " + cause);
  }

  void report_losses() {
    using enum Field;
    if (lost_ > 0) chain.append(GapEntry().set(kReason, "records could not be written").set(kCount, lost_));
    lost_ = 0;
    if (!sync_failure_.empty())
      chain.append(
          GapEntry().set(kReason, "records may not have reached the disk").set(kError, sync_failure_));
    sync_failure_.clear();
  }

  std::string lock_is_held() const {
    return "another process keeps " + store.lock() + " locked; if it is suspended, resume or end it";
  }

  void queue(Waiting record, std::string_view code, Written later) {
    if (backlog_bytes_ > kMaxBacklogBytes || (stalled_ && can_be_refused(record.type)))
      throw lose(lock_is_held());
    record.code = code;
    record.later = std::move(later);
    record.bytes = sizeof record + record.members.size() + record.private_text.size() + code.size();
    backlog_bytes_ += record.bytes;
    if (backlog_.empty()) moved_ = Clock::now();
    backlog_.push_back(std::move(record));
    if (!backlog_writer_.joinable())
      backlog_writer_ = start_thread([this](const std::stop_token& stop) { write_backlog(stop); });
    has_backlog_.notify_one();
  }

  // Polls, since a wait in flock() could be neither timed nor stopped.
  void write_backlog(const std::stop_token& stop) {
    std::unique_lock guard(mutex);
    for (auto pause = kShortestPause; has_backlog_.wait(guard, stop, [this] { return !backlog_.empty(); });) {
      if (stop.stop_requested() && stalled_) {
        fmt::print(stderr, "cordon: {} audit records are lost: {}\n", backlog_.size(),
                   printable(lock_is_held()));
        return;
      }
      const std::list<Waiting> done = take_turn();
      after_writing(guard);
      for (const Waiting& record : done)
        if (record.later) record.later(record.error);
      pause = done.empty() ? std::min(2 * pause, kLongestPause) : kShortestPause;
      std::this_thread::sleep_for(pause);
      guard.lock();
    }
  }

  // Returns the records that are done with, written or not.
  std::list<Waiting> take_turn() {
    std::list<Waiting> done;
    for (int i = 0; i < kRecordsPerTurn && !backlog_.empty(); ++i) {
      Waiting& record = backlog_.front();
      try {
        if (!try_write(record, record.code)) break;
      } catch (const Error& error) {
        record.error = error;
      }
      done.splice(done.end(), backlog_, backlog_.begin());
      moved_ = Clock::now();
    }
    if (!stalled_ && Clock::now() - moved_ > options_.lock_patience) {
      stalled_ = true;
      failure = lock_is_held();
      for (auto next = backlog_.begin(); next != backlog_.end();) {
        if (const auto record = next++; can_be_refused(record->type)) {
          record->error = lose(lock_is_held());
          done.splice(done.end(), backlog_, record);
        }
      }
      if (!backlog_.empty())
        fmt::print(stderr, "cordon: waiting for the audit log: {}\n", printable(failure));
    }
    for (const Waiting& record : done) backlog_bytes_ -= record.bytes;
    return done;
  }

  // Without a housekeeper, retention follows each rotation.
  void after_writing(std::unique_lock<std::mutex>& guard) {
    const bool due = options_.sync_interval.count() == 0 && retention_due_ == Clock::time_point();
    if (due) retention_due_ = Clock::time_point::max();
    guard.unlock();
    if (due) attempt([this] { apply_retention(); });
  }

  // The record comes first: it is how verify tells retention from theft.
  void apply_retention() {
    const Expired expired = find_expired(store, options_);
    if (expired.segments.empty()) return;
    const Written remove = [this, expired](const std::optional<Error>& error) {
      if (!error) attempt([&] { remove_segments(store, expired); });
    };
    if (append({}, RetentionEntry().set(Field::kRemovedThrough, expired.last_seq), remove)) remove({});
  }

  // Finds out that the log is writable again even if its failure has driven every caller away.
  void recover() {
    const std::lock_guard guard(mutex);
    if (lost_ == 0 && sync_failure_.empty()) return;
    const std::unique_lock locked(chain, std::try_to_lock);
    if (!locked) return;
    stalled_ = false;
    report_losses();
    failure.clear();
  }

  void sync() {
    std::unique_lock guard(mutex);
    std::vector<Fd> files = chain.take_unsynced();
    guard.unlock();
    if (files.empty()) return;
    // New and renamed files are only as safe as their folders.
    for (const std::string& folder :
         {store.folder(), std::filesystem::path(store.log()).parent_path().string()})
      files.push_back(open_if_present(folder));
    for (const Fd& file : files) {
      if (!file || fdatasync(file.get()) == 0) continue;
      const std::string cause = std::strerror(errno);
      const std::lock_guard failed(mutex);
      failure = sync_failure_ = "cannot sync the audit log: " + cause;
    }
  }

  // Housekeeping has no caller to throw to.
  template <typename Work>
  void attempt(Work work) {
    try {
      work();
    } catch (const std::exception& error) {
      const std::lock_guard guard(mutex);
      failure = error.what();
    }
  }

  bool take_retention_turn() {
    const std::lock_guard guard(mutex);
    if (Clock::now() < retention_due_) return false;
    retention_due_ = Clock::now() + kRetentionInterval;
    return true;
  }

  void keep_house(const std::stop_token& stop) {
    for (bool running = true; running;) {
      running = pause_for(options_.sync_interval, stop);
      if (take_retention_turn()) attempt([this] { apply_retention(); });
      attempt([this] { recover(); });
      attempt([this] { sync(); });
    }
  }

  const LogOptions options_;
  const std::string id_ = new_id();
  std::optional<Members> posture_;
  Clock::time_point next_heartbeat_ = Clock::time_point::max();
  std::string salt_;
  std::uint64_t lost_ = 0;
  std::string sync_failure_;
  Clock::time_point retention_due_ = options_.sync_interval.count() > 0 ? Clock::time_point()
                                                                        : Clock::time_point::max();
  std::list<Waiting> backlog_;
  std::size_t backlog_bytes_ = 0;
  Clock::time_point moved_;  // when the backlog began, or was last written from
  bool stalled_ = false;     // the lock has been out of reach for longer than the log's patience
  std::condition_variable_any has_backlog_;
  // The housekeeper may add to the backlog, so it ends first.
  std::jthread backlog_writer_, housekeeper_;
};

Log::Log(const std::string& path, LogOptions options)
    : writer_(std::make_unique<Writer>(path, std::move(options))) {}
Log::~Log() = default;

bool Log::append(const ActionContext& action, const Entry& entry, Written later) {
  return writer_->append(members_of(action), entry, std::move(later));
}

void Log::append(const Entry& entry) { writer_->append({}, entry, {}); }

void Log::announce(const Members& posture) { writer_->announce(posture); }

bool Log::keep_policy(const std::string& sha256, std::string_view text) {
  const std::string path = writer_->store.policy(sha256);
  // A power cut can leave the name without the content.
  if (struct stat kept{}; stat(path.c_str(), &kept) == 0 && (kept.st_size > 0 || text.empty())) return false;
  writer_->store.create();
  replace_file(path, text, Durability::kCached);
  return true;
}

void Log::observe(Observer observer) {
  const std::lock_guard guard(writer_->mutex);
  writer_->chain.observe(std::move(observer));
}

const std::string& Log::path() const { return writer_->store.log(); }

std::string Log::failure() const {
  const std::lock_guard guard(writer_->mutex);
  return writer_->failure;
}

}  // namespace cordon::audit
