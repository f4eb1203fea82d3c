#include "vmm/linux/files/disk_account.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/socket.h>
#include <sys/vfs.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

std::uint64_t holes_in(const struct stat& status) {
  constexpr off_t kBlock = 512;
  return std::max<off_t>(status.st_size - status.st_blocks * kBlock, 0);
}

std::uint64_t count_attributes(int fd) {
  std::string names(XATTR_LIST_MAX, '\0');
  const Outcome size =
      host_call(SYS_listxattr, pinned_path(fd).c_str(), names.data(), names.size(), 0, 0, fd);
  std::uint64_t count = 0;
  for (long at = 0; size && at < *size; at += std::ssize(std::string_view(&names[at])) + 1)
    count += std::string_view(&names[at]).starts_with("user.");
  return count;
}

}  // namespace

// The holder may be a stopped process, so the wait has an end. What is done without the lock is charged in
// full and credited with nothing.
DiskAccount::Lock::Lock(pthread_mutex_t& mutex, bool waits) : mutex_(&mutex) {
  int error = ::pthread_mutex_trylock(mutex_);
  if (error == EBUSY && waits) {
    timespec deadline{};
    ::clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    error = ::pthread_mutex_timedlock(mutex_, &deadline);
  }
  if (error == EOWNERDEAD) error = ::pthread_mutex_consistent(mutex_);
  if (error) mutex_ = nullptr;
}

DiskAccount::Lock::~Lock() {
  if (mutex_) ::pthread_mutex_unlock(mutex_);
}

void DiskAccount::open() {
  pthread_mutexattr_t shared;
  ::pthread_mutexattr_init(&shared);
  ::pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
  ::pthread_mutex_init(&deleted_mutex_, &shared);
  for (pthread_mutex_t& mutex : file_mutexes_) ::pthread_mutex_init(&mutex, &shared);
  auto [in, out] = socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK);
  deleted_in_ = cell.held.emplace_back(std::move(in)).get();
  deleted_out_ = cell.held.emplace_back(std::move(out)).get();
}

std::uint64_t DiskAccount::room_beside(std::uint64_t used) const {
  struct statfs usage {};
  if (::fstatfs(cell.private_root.get(), &usage) < 0) return 0;
  const std::uint64_t limit = cell.start.disk_limit;
  return limit - std::min(limit, used + (usage.f_blocks - usage.f_bfree) * usage.f_bsize);
}

std::uint64_t DiskAccount::reserve(std::uint64_t wanted) {
  if (wanted == 0) return 0;
  std::uint64_t used = used_;
  std::uint64_t granted = 0;
  do {
    granted = std::min(wanted, room_beside(used));
  } while (!used_.compare_exchange_weak(used, used + granted));
  return granted;
}

void DiskAccount::release(std::uint64_t bytes) {
  std::uint64_t used = used_;
  while (!used_.compare_exchange_weak(used, used - std::min(used, bytes))) {
  }
}

// The kernel grants a lease only if nobody else has the file open. Returns whether to stop watching it.
bool DiskAccount::credit_if_closed(const DeletedFile& deleted) {
  const Fd& file = deleted.file;
  if (!deleted.hidden_name.empty()) {
    struct stat status {};
    const int error =
        host_call(SYS_newfstatat, file.get(), deleted.hidden_name.c_str(), &status, AT_SYMLINK_NOFOLLOW)
            .error();
    const bool is_gone = error == ENOENT || error == ESTALE;
    if (is_gone) release(deleted.hidden_cost + kNameCost);
    return is_gone;
  }
  LockedFile locked(*this, file.get(), "");
  if (locked.status().st_nlink == 0) {
    const Outcome lease = host_call(SYS_fcntl, file.get(), F_SETLEASE, F_WRLCK);
    if (!lease) return lease.error() != EAGAIN;
    locked.write_off();
    if (has_set_attributes) release(count_attributes(file.get()) * kNameCost);
  }
  // If it has a name again, that has been paid for.
  release(kNameCost);
  return true;
}

void DiskAccount::look_at_deleted(std::uint32_t count) try {
  for (Packet packet; count-- > 0; packet = {}) {
    if (receive_packet(deleted_out_, MSG_DONTWAIT, SIZE_MAX, packet) != Reception::kReceived) return;
    --deleted_count_;
    auto deleted = Decoder::decode<DeletedFile>(packet.bytes, std::move(packet.fds));
    if (credit_if_closed(deleted)) continue;
    send_message(deleted_in_, std::move(deleted));
    ++deleted_count_;
  }
} catch (const Error&) {  // out of descriptors: the file stays charged
}

void DiskAccount::watch_deleted(DeletedFile deleted) try {
  if (credit_if_closed(deleted)) return;
  const Lock lock(deleted_mutex_);
  // Watching a file keeps its space taken, so the queue must shrink faster than it grows.
  look_at_deleted(std::min(deleted_count_.load(), 2U));
  send_message(deleted_in_, std::move(deleted));
  ++deleted_count_;
} catch (const Error&) {  // hundreds are open at once: the file stays charged
}

void DiskAccount::collect_deleted() {
  const Lock lock(deleted_mutex_);
  look_at_deleted(deleted_count_);
}

void DiskAccount::make_room(std::uint64_t wanted) {
  if (deleted_count_ > 0 && room_beside(used_) < wanted) collect_deleted();
}

DiskAccount::LockedFile::LockedFile(DiskAccount& account, int folder, const char* name) : account_(account) {
  // The status that counts is one read under its own inode's lock. Calls come in runs on one file, so trying
  // the last one's lock usually saves a read.
  thread_local std::size_t latest = 0;
  lock_.emplace(account_.file_mutexes_[latest], false);
  for (std::size_t locked = lock_->held() ? latest : kStripes;;) {
    if (!host_call(SYS_newfstatat, folder, name, &status_, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)) status_ = {};
    if (!is_regular()) {
      lock_.reset();
      return;
    }
    if (status_.st_ino % kStripes == locked) break;
    latest = locked = status_.st_ino % kStripes;
    lock_.emplace(account_.file_mutexes_[locked]);
  }
  if (holes_in(status_) == 0) return;
  const SparseFile* entry = find_entry();
  unpaid_holes_ = entry ? std::min(entry->unpaid_holes, size()) : holes_in(status_);
}

DiskAccount::SparseFile* DiskAccount::LockedFile::find_entry() {
  for (SparseFile& entry : account_.sparse_files_[status_.st_ino % kStripes])
    if (entry.inode == status_.st_ino && entry.device == status_.st_dev) return &entry;
  return nullptr;
}

void DiskAccount::LockedFile::remember(bool has_holes) {
  SparseFile* entry = find_entry();
  if (!entry && has_holes) {
    auto& entries = account_.sparse_files_[status_.st_ino % kStripes];
    std::shift_right(entries.begin(), entries.end(), 1);
    entry = entries.data();
  }
  if (entry) *entry = has_holes ? SparseFile{status_.st_dev, status_.st_ino, unpaid_holes_} : SparseFile{};
}

void DiskAccount::LockedFile::settle(int fd, std::uint64_t at_most) {
  if (!is_regular()) return;
  struct stat after {};
  if (!lock_->held() || !host_call(SYS_fstat, fd, &after) || after.st_ino != status_.st_ino) {
    account_.used_ += at_most;
    return;
  }
  const std::uint64_t old_cost = size() - unpaid_holes_;
  const bool had_holes = holes_in(status_) > 0;
  status_ = after;
  unpaid_holes_ = std::min(unpaid_holes_, holes_in(after));
  if (had_holes || holes_in(after) > 0) remember(holes_in(after) > 0);
  const std::uint64_t new_cost = size() - unpaid_holes_;
  account_.used_ += new_cost - std::min(new_cost, old_cost);
  account_.release(old_cost - std::min(new_cost, old_cost));
}

void DiskAccount::LockedFile::pay_for_holes() {
  account_.used_ += std::exchange(unpaid_holes_, 0);
  if (lock_->held()) remember(true);
}

void DiskAccount::LockedFile::write_off() {
  if (!is_regular() || !lock_->held()) return;
  account_.release(size() - unpaid_holes_);
  if (holes_in(status_) > 0) remember(false);
}

}  // namespace cordon::vmm
