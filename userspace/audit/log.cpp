#include "userspace/audit/log.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <atomic>
#include <filesystem>
#include <list>
#include <thread>

#include "base/error.hpp"
#include "userspace/audit/chain.hpp"
#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/presence.hpp"
#include "userspace/audit/retention.hpp"
#include "userspace/audit/unended.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/loop.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/thread.hpp"

namespace cordon::audit {
namespace {

constexpr std::chrono::seconds kRetentionInterval(60);
constexpr std::size_t kMaxBacklogBytes = 128 << 20;
// The backlog is written in turns, between which the controller and the other processes get the log.
constexpr std::size_t kRecordsPerTurn = 64;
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

bool is_start(Type type) { return type == Type::kActionStart || type == Type::kSessionStart; }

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
    presence_.advance(chain.seq() > 0 ? chain.seq() : current_head(store).seq);
    if (options_.sync_interval.count() > 0)
      housekeeper_ = start_thread([this](const std::stop_token& stop) { keep_house(stop); });
  }

  ~Writer() {
    housekeeper_ = {};  // first, since it adds to the backlog
    sign_off();
    backlog_writer_ = {};
    attempt([this] { recover(); });
    if (options_.sync_interval.count() > 0) attempt([this] { sync(); });
    if (!spool_) attempt([this] { presence_.withdraw_if_clear(); });
  }

  void enroll() {
    if (options_.readers) grant(store, *options_.readers);
    attempt([this] { settle_others(); });
    enrolled_ = true;
    attempt([this] {
      const std::lock_guard guard(mutex);
      presence_.post();
    });
  }

  void announce(const Members& posture) {
    std::unique_lock guard(mutex);
    const bool first = !presence_.is_announced();
    presence_.announce(posture);
    if (!first) return;
    next_heartbeat_ = Clock::now() + options_.heartbeat;
    presence_.post();
    const Entry start = presence_.start_entry();
    guard.unlock();
    append({}, start);
  }

  void sign_off() {
    std::unique_lock guard(mutex);
    if (std::exchange(signed_off_, true)) return;
    guard.unlock();
    // This writer may be the one that was suspended, and that others have left their spools to.
    if (enrolled_) attempt([this] { settle_others(); });
    if (presence_.is_announced()) attempt([this] { append({}, presence_.stop_entry()); });
    attempt([this] {
      const std::lock_guard leaving(mutex);
      if (backlog_.empty()) presence_.withdraw_if_clear();
    });
  }

  bool append(Members members, const Entry& entry, Written later = {}, const std::string& subject = {}) {
    members.add(entry.members);
    if (is_start(entry.type)) members.add(Field::kControllerId, presence_.id());
    std::unique_lock guard(mutex);
    Unchained record{entry.type, std::move(members), private_text(entry)};
    const bool kept = (backlog_.empty() && try_write(record, entry.code, subject)) ||
                      queue({std::move(record), subject, std::move(later)}, entry.code);
    after_writing(guard);
    return kept;
  }

  const Store store;
  std::mutex mutex;
  Chain chain;
  std::string failure;

 private:
  struct Waiting {
    Unchained record;
    std::string subject;  // its action or session
    Written later;
    Time occurred = now();
    std::size_t bytes = 0;
  };
  // Whom to tell what, once `mutex` is released.
  using Outcomes = std::vector<std::pair<Written, std::optional<Error>>>;

  // The salt keeps a reader of the log from guessing a short secret by its hash.
  std::string private_text(const Entry& entry) {
    if (entry.private_members.size() == 0) return {};
    if (salt_.empty()) salt_ = new_id();
    return fmt::format("{{\"salt\":\"{}\"{}}}", salt_, entry.private_members.text());
  }

  // False if another process has the lock.
  bool try_write(Unchained& record, std::string_view code, const std::string& subject) {
    const Type type = record.type;
    try {
      const std::unique_lock locked(chain, std::try_to_lock);
      if (!locked) return false;
      if (is_start(type)) presence_.post();  // nothing begins that nobody could end
      add_to_chain(record, code);
    } catch (const Error& error) {
      throw lose(error.what());
    }
    presence_.note(type, subject, chain.seq());
    failure.clear();
    return true;
  }

  void add_to_chain(Unchained& record, std::string_view code) {
    if (record.type != Type::kRetention && chain.segment_bytes() >= options_.rotate_bytes) {
      chain.rotate();
      retention_due_ = {};
    }
    report_losses();
    keep_apart(record.members, code, kKeptCode);
    keep_apart(record.members, record.private_text, kKeptPrivate);
    chain.append({record.type, std::move(record.members)}, record.id);
  }

  void keep_apart(Members& members, std::string_view text, KeptFields fields) {
    if (text.empty()) return;
    const std::string sha256 = sha256_hex(text);
    members.add(fields.sha256, sha256);
    members.add(fields.bytes, text.size());
    if (options_.keep_code) members.add(fields.offset, chain.keep_code(sha256, text));
  }

  Error lose(const std::string& cause) {
    set_lost(lost_ + 1);
    failure = cause;
    return Error("the audit log cannot be written: " + cause);
  }

  // The roster has the count too, for the next writer to report if this one never can.
  void set_lost(std::uint64_t count) try {
    presence_.set_unwritten(lost_ = count);
    presence_.post();
  } catch (const Error&) {  // the count in memory is all there is
  }

  void report_losses() {
    using enum Field;
    if (lost_ > 0) {
      chain.append(unwritten_entry(lost_));
      set_lost(0);
    }
    if (!sync_failure_.empty())
      chain.append(
          GapEntry().set(kReason, "records may not have reached the disk").set(kError, sync_failure_));
    sync_failure_.clear();
  }

  std::string lock_is_held() const {
    return "another process keeps " + store.lock() + " locked; if it is suspended, resume or end it";
  }

  // True if the record is safe already, in the spool.
  bool queue(Waiting waiting, std::string_view code) {
    Unchained& record = waiting.record;
    // What is running gets the other half, to end in.
    if (backlog_bytes_ > kMaxBacklogBytes / (is_start(record.type) ? 2 : 1)) throw lose(lock_is_held());
    record.code = code;
    waiting.bytes = sizeof waiting + record.members.size() + record.private_text.size() + code.size();
    if (spool_) {
      add_to_spool(waiting);
      waiting.later = {};
    }
    backlog_bytes_ += waiting.bytes;
    if (backlog_.empty()) moved_ = Clock::now();
    backlog_.push_back(std::move(waiting));
    if (!backlog_writer_.joinable())
      backlog_writer_ = start_thread([this](const std::stop_token& stop) { write_backlog(stop); });
    has_backlog_.notify_one();
    return spool_.has_value();
  }

  void add_to_spool(Waiting& waiting) try {
    Unchained& record = waiting.record;
    presence_.post();  // the roster is what leads to the spool
    if (!spool_) {
      spool_.emplace(store.spool(presence_.id()));
      fmt::print(stderr, "cordon: audit records wait in a spool: {}\n", printable(lock_is_held()));
    }
    if (!options_.keep_code) {
      keep_apart(record.members, std::exchange(record.code, {}), kKeptCode);
      keep_apart(record.members, std::exchange(record.private_text, {}), kKeptPrivate);
    }
    record.id = new_id();
    record.members.add(Field::kOccurred, format_time(waiting.occurred));
    spool_->add(record);
  } catch (const Error& error) {
    throw lose(error.what());
  }

  // Polls, since a wait in flock() could be neither timed nor stopped.
  void write_backlog(const std::stop_token& stop) {
    std::unique_lock guard(mutex);
    for (auto pause = kShortestPause; has_backlog_.wait(guard, stop, [this] { return !backlog_.empty(); });) {
      Outcomes outcomes = take_turn();
      const bool moved = !outcomes.empty();
      if (!spool_ && Clock::now() - moved_ > options_.lock_patience) spool_backlog(outcomes);
      if (spool_ && backlog_.empty()) std::exchange(spool_, {})->remove();
      const bool left_to_others = stop.stop_requested() && spool_ && !moved;
      after_writing(guard);
      for (const auto& [later, error] : outcomes)
        if (later) later(error);
      if (left_to_others) return;
      pause = moved ? kShortestPause : std::min(2 * pause, kLongestPause);
      std::this_thread::sleep_for(pause);
      guard.lock();
    }
  }

  Outcomes take_turn() {
    Outcomes outcomes;
    for (; outcomes.size() < kRecordsPerTurn && !backlog_.empty(); backlog_.pop_front()) {
      Waiting& waiting = backlog_.front();
      try {
        if (!try_write(waiting.record, waiting.record.code, waiting.subject)) break;
        outcomes.emplace_back(std::move(waiting.later), std::nullopt);
      } catch (const Error& error) {
        outcomes.emplace_back(std::move(waiting.later), error);
      }
      backlog_bytes_ -= waiting.bytes;
      moved_ = Clock::now();
    }
    return outcomes;
  }

  void spool_backlog(Outcomes& outcomes) {
    for (auto waiting = backlog_.begin(); waiting != backlog_.end();) {
      outcomes.emplace_back(std::exchange(waiting->later, {}), std::nullopt);
      try {
        add_to_spool(*waiting);
        ++waiting;
      } catch (const Error& error) {
        outcomes.back().second = error;
        backlog_bytes_ -= waiting->bytes;
        waiting = backlog_.erase(waiting);
      }
    }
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
    Unchained record{Type::kRetention,
                     RetentionEntry().set(Field::kRemovedThrough, expired.last_seq).members};
    if (soon_with_lock([&] { add_to_chain(record, {}); })) remove_segments(store, expired);
  }

  // Finds out that the log is writable again even if its failure has driven every caller away.
  void recover() {
    const std::lock_guard guard(mutex);
    if (lost_ == 0 && sync_failure_.empty()) return;
    const std::unique_lock locked(chain, std::try_to_lock);
    if (!locked) return;
    report_losses();
    failure.clear();
  }

  void beat() {
    std::unique_lock guard(mutex);
    if (!presence_.is_announced() || signed_off_ || Clock::now() < next_heartbeat_) return;
    next_heartbeat_ = std::max(next_heartbeat_ + options_.heartbeat, Clock::now());
    const Entry heartbeat = presence_.heartbeat_entry();
    guard.unlock();
    append({}, heartbeat);
    guard.lock();
    // Of a spool, the records that have reached the log must stay in sight.
    if (!spool_) presence_.advance(chain.seq());
    presence_.forget_deleted_roster();
    presence_.post();
  }

  // Leaves to a later call, or to another writer, what it cannot get the lock for.
  void settle_others() {
    const auto add_all = [this](std::vector<Unchained> records) {
      return std::ranges::all_of(records, [this](Unchained& record) {
        return soon_with_lock([&] { add_to_chain(record, record.code); });
      });
    };
    settle_abandoned(store, [&](const Enrolment& gone) {
      if (!soon_with_lock([] {}) || !add_all(still_spooled(store, gone))) return false;
      unlink(store.spool(gone.id).c_str());
      return add_all(missing_ends(store, gone));
    });
  }

  // False if the lock stays taken for longer than writers that are merely busy would keep it.
  template <typename Work>
  bool soon_with_lock(Work work) {
    for (auto pause = kShortestPause; pause < kLongestPause; std::this_thread::sleep_for(pause *= 2)) {
      const std::lock_guard guard(mutex);
      if (const std::unique_lock locked(chain, std::try_to_lock); locked) {
        work();
        return true;
      }
    }
    return false;
  }

  void sync() {
    std::unique_lock guard(mutex);
    std::vector<Fd> files = chain.take_unsynced();
    if (Fd roster = presence_.take_unsynced()) files.push_back(std::move(roster));
    if (spool_) files.push_back(duplicate(spool_->file().get()));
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
      running = pause_for(std::min(options_.sync_interval, options_.heartbeat), stop);
      if (running) attempt([this] { beat(); });
      if (running && enrolled_) attempt([this] { settle_others(); });
      if (take_retention_turn()) attempt([this] { apply_retention(); });
      attempt([this] { recover(); });
      attempt([this] { sync(); });
    }
  }

  const LogOptions options_;
  Presence presence_{store, options_.heartbeat};
  std::atomic<bool> enrolled_ = false;
  bool signed_off_ = false;
  Clock::time_point next_heartbeat_;
  std::string salt_;
  std::uint64_t lost_ = 0;
  std::string sync_failure_;
  Clock::time_point retention_due_ = options_.sync_interval.count() > 0 ? Clock::time_point()
                                                                        : Clock::time_point::max();
  std::list<Waiting> backlog_;
  std::size_t backlog_bytes_ = 0;
  Clock::time_point moved_;     // when the backlog began, or was last written from
  std::optional<Spool> spool_;  // has all of the backlog, once the lock has been out of reach for too long
  std::condition_variable_any has_backlog_;
  std::jthread backlog_writer_, housekeeper_;
};

Log::Log(const std::string& path, LogOptions options)
    : writer_(std::make_unique<Writer>(path, std::move(options))) {}
Log::~Log() = default;

bool Log::append(const ActionContext& action, const Entry& entry, Written later) {
  return writer_->append(members_of(action), entry, std::move(later),
                         action.action_id.empty() ? action.session_id : action.action_id);
}

void Log::append(const Entry& entry) { writer_->append({}, entry); }

void Log::sign_off() { writer_->sign_off(); }

void Log::enroll() { writer_->enroll(); }

void Log::announce(const Members& posture) { writer_->announce(posture); }

bool Log::keep_policy(const std::string& sha256, std::string_view text) {
  const std::string path = writer_->store.policy(sha256);
  // A power cut can leave the name without the content.
  if (struct stat kept{}; stat(path.c_str(), &kept) == 0 && (kept.st_size > 0 || text.empty())) return false;
  writer_->store.create();
  replace_file(path, text, Durability::kCached, readers_of(writer_->store).records);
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
