#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "userspace/audit/entry.hpp"
#include "userspace/audit/segment.hpp"
#include "userspace/audit/store.hpp"

namespace cordon::audit {

// The files of a log, as one thread appends to them. Other processes may do the same, so everything but
// try_lock() and take_unsynced() needs the lock held.
class Chain {
 public:
  // With `synced`, the owner will call take_unsynced() from time to time.
  Chain(Store store, std::string_view host, bool synced);

  // Takes the lock that all writers share, catches up with them, and repairs what a crash has left. False
  // if another has it.
  bool try_lock();
  void unlock();

  // Writes the entry's type and members, under a new id unless one is given.
  void append(const Entry& entry, std::string_view id = {});
  // Of the last record that this writer knows of.
  std::uint64_t seq() const { return head_.seq; }
  void observe(std::function<void(const Record&)> observer) { observer_ = std::move(observer); }
  // Returns where the code is in the current segment's code file.
  std::uint64_t keep_code(const std::string& sha256, std::string_view code);
  std::uint64_t segment_bytes() const { return size_ == 0 ? 0 : size_ + code_size_; }
  void rotate();

  // Descriptors of the files written since the last call.
  std::vector<Fd> take_unsynced();

 private:
  void catch_up();
  void reopen();
  void recover();

  Store store_;
  std::string host_member_;
  bool synced_;
  Fd lock_, log_, code_;
  struct stat log_status_ {};
  std::uint64_t size_ = 0;
  std::uint64_t code_size_ = 0;
  std::uint64_t first_seq_ = 0;
  Head head_;
  bool head_known_ = false;
  bool unsynced_ = false;
  std::vector<Fd> closed_unsynced_;
  std::unordered_map<std::string, std::uint64_t> recent_code_;
  std::string line_;
  std::function<void(const Record&)> observer_;
  Record observed_;
};

}  // namespace cordon::audit
