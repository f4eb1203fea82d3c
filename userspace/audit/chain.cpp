#include "userspace/audit/chain.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include "base/error.hpp"
#include "userspace/audit/readers.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

constexpr std::string_view kRecordOpening = R"({"v":)";
constexpr std::size_t kRecentCodeEntries = 1024;
constexpr std::size_t kKeptFragmentBytes = 48 << 10;

// What a crash can leave in a file that has no whole record yet: the start of one, or zeros.
bool could_be_torn_record(std::string_view bytes) {
  bytes = bytes.substr(0, bytes.find('\0'));
  return bytes.starts_with(kRecordOpening) || kRecordOpening.starts_with(bytes);
}

}  // namespace

Chain::Chain(Store store, std::string_view host, bool synced) : store_(std::move(store)), synced_(synced) {
  Members members;
  members.add(Field::kHost, host);
  host_member_ = members.text();
}

bool Chain::try_lock() {
  for (;;) {
    if (!lock_) {
      store_.create();
      lock_ = open_private(store_.lock(), O_RDWR);
    }
    if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK) return false;
      throw_errno("lock the audit log " + store_.log());
    }
    struct stat status = status_of(lock_);
    if (status.st_nlink > 0) break;
    // The folder was deleted, so newer writers have another lock, and the code file is gone.
    lock_.reset();
    log_.reset();
  }
  try {
    catch_up();
  } catch (...) {
    head_known_ = false;
    unlock();
    throw;
  }
  return true;
}

void Chain::unlock() { flock(lock_.get(), LOCK_UN); }

void Chain::catch_up() {
  if (!log_ || !still_names(store_.log(), log_status_)) reopen();
  if (!head_known_ || static_cast<std::uint64_t>(log_status_.st_size) != size_) recover();
}

void Chain::reopen() {
  for (Fd* file : {&log_, &code_})
    if (Fd old = std::move(*file); old && synced_) closed_unsynced_.push_back(std::move(old));
  log_ = open_private(store_.log(), O_RDWR | O_APPEND);
  log_status_ = status_of(log_);
  if (log_status_.st_size == 0) share(log_, readers_of(store_).records);
  head_known_ = false;
  first_seq_ = 0;
}

void Chain::recover() {
  Tail tail = read_tail(log_);
  if (Record record; record.parse(tail.torn)) {
    write_all(log_.get(), "\n", store_.log());
    tail = read_tail(log_);
  }
  const std::uint64_t size = status_of(log_).st_size;
  if (!tail.head && (size != tail.torn.size() || !could_be_torn_record(tail.torn)))
    throw Error("cannot append to " + store_.log() + ": it is not a Cordon audit log");
  if (!tail.torn.empty())
    check(ftruncate(log_.get(), static_cast<off_t>(size - tail.torn.size())), "repair " + store_.log());

  // A chain that has gone backwards is continued from what this writer saw, so that verify shows the loss.
  const Head found = tail.head ? *tail.head : rotated_head(store_);
  const std::uint64_t vanished = head_.seq > found.seq ? head_.seq - found.seq : 0;
  if (vanished == 0) head_ = found;
  if (first_seq_ == 0 || size < size_) {
    first_seq_ = tail.head ? read_first_seq(log_) : head_.seq + 1;
    if (first_seq_ == 0) first_seq_ = rotated_head(store_).seq + 1;
    code_.reset();
    code_size_ = 0;
    recent_code_.clear();
  }
  size_ = size - tail.torn.size();
  head_known_ = true;

  using enum Field;
  const auto gap = [](const char* reason, std::uint64_t count) {
    return GapEntry().set(kReason, reason).set(kCount, count);
  };
  if (vanished > 0) append(gap("the log was cut short or replaced", vanished));
  if (tail.damaged_lines > 0) append(gap("damaged lines", tail.damaged_lines));
  if (!tail.torn.empty())
    append(gap("torn last line", 1)
               .set(kBytes, tail.torn.size())
               .set(kFragmentBase64, base64_encode(tail.torn.substr(0, kKeptFragmentBytes))));
}

void Chain::append(const Entry& entry, std::string_view id) {
  line_.clear();
  fmt::format_to(std::back_inserter(line_), R"({}{},"seq":{},"time":"{}","type":"{}")", kRecordOpening,
                 kSchemaVersion, head_.seq + 1, format_time(now()), name_of(entry.type));
  line_.append(host_member_)
      .append(entry.members.text())
      .append(R"(,"id":")")
      .append(id.empty() ? std::string_view(new_id()) : id);
  line_.append(R"(","prev":")").append(head_.sha256).append("\"}");
  if (line_.size() >= kMaxLineBytes) throw Error("cannot write an audit record of more than 4 MiB");
  std::string sha256 = sha256_hex(line_);
  line_ += '\n';
  try {
    write_all(log_.get(), line_, store_.log());
  } catch (const Error& error) {
    // A full disk takes part of a line. If that cannot be undone, the next writer finds it torn.
    head_known_ = ftruncate(log_.get(), static_cast<off_t>(size_)) == 0;
    throw;
  }
  head_ = {head_.seq + 1, std::move(sha256)};
  size_ += line_.size();
  unsynced_ = true;
  if (observer_ && observed_.parse(line_)) observer_(observed_);
}

std::uint64_t Chain::keep_code(const std::string& sha256, std::string_view code) {
  if (const auto kept = recent_code_.find(sha256); kept != recent_code_.end()) return kept->second;
  if (!code_) code_ = open_private(store_.code(first_seq_), O_WRONLY | O_APPEND);
  const std::uint64_t offset = check(lseek(code_.get(), 0, SEEK_END), "find the end of the kept code");
  if (offset == 0) share(code_, readers_of(store_).code);
  write_all(code_.get(), code, "the audit log's code file");
  code_size_ = offset + code.size();
  if (recent_code_.size() >= kRecentCodeEntries) recent_code_.clear();
  return recent_code_[sha256] = offset;
}

void Chain::rotate() {
  const std::string rotated = store_.segment(first_seq_);
  if (access(rotated.c_str(), F_OK) == 0)
    throw Error("cannot rotate the audit log: " + rotated + " exists; move it away");
  // Whoever may read the log can read the new one from its first moment.
  const std::string next = store_.folder() + "/next";
  const Fd file = open_private(next, O_WRONLY | O_TRUNC);
  if (fchown(file.get(), -1, log_status_.st_gid) == 0) fchmod(file.get(), log_status_.st_mode & 0666);
  check(rename(store_.log().c_str(), rotated.c_str()), "rotate the audit log to " + rotated);
  check(rename(next.c_str(), store_.log().c_str()), "begin a new " + store_.log());
  reopen();
  recover();
}

std::vector<Fd> Chain::take_unsynced() {
  std::vector<Fd> files = std::exchange(closed_unsynced_, {});
  if (std::exchange(unsynced_, false))
    for (const Fd* file : {&code_, &log_})
      if (*file) files.push_back(duplicate(file->get()));
  return files;
}

}  // namespace cordon::audit
